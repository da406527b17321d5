"""Files of sysfs, any of which a driver may lack or refuse to read."""

from pathlib import Path


def read_text(file: Path) -> str:
    try:
        with file.open("rb", buffering=0) as opened:
            return opened.read(64).decode(errors="replace").strip()
    except OSError:
        return ""


def read_number(file: Path) -> int | None:
    text = read_text(file)
    return int(text) if text.removeprefix("-").isdecimal() else None
