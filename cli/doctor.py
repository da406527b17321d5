"""`hocket doctor`. It uses the standard library alone, since it names what else is missing."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

from hocket.cli.output import print_json
from hocket.emulation.network.machine import PACKAGE_OF_PROGRAM

_REQUIREMENT = re.compile(r"([\w.-]+) ?(?:>=([\w.]+))?[^;]*(?:; *extra == .(\w+).)?")
_ENOUGH_OPEN_FILES = 8192
_NAMESPACES = ("unshare", "--net", "--pid", "--mount-proc", "--fork")
_VETH = "ip link add name v0 type veth peer name v1"
_KERNEL_PROBES = (
    ("namespaces", "true", "in a container, run it with --privileged"),
    ("veth pairs", _VETH, "modprobe veth"),
    ("HTB queues", f"{_VETH} && tc qdisc add dev v0 root htb", "modprobe sch_htb"),
    ("tap devices", "ip tuntap add dev t0 mode tap", "modprobe tun, or --device /dev/net/tun"),
)


@dataclass(frozen=True)
class Check:
    """`remedy` is None where nothing lacks. A part can run without one that is not `needed`."""

    name: str
    found: str
    remedy: str | None = None
    needed: bool = True


def _numbers(version: str) -> list[int]:
    release = re.match(r"[\d.]*", version)
    assert release
    return [int(number) for number in release[0].split(".") if number]


def _version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _packages(extra: str | None) -> Check:
    """The requirements of the base install, and of one extra."""
    wanted = [_REQUIREMENT.match(line) for line in metadata.requires("hocket") or ()]
    needs = [(found[1], found[2] or "0") for found in wanted if found and found[3] in (None, extra)]
    lacks = {}
    for package, least in needs:
        version = _version_of(package)
        if version is None:
            lacks[package] = f"no {package}"
        elif _numbers(version) < _numbers(least):
            lacks[package] = f"{package} {version} is older than {least}"
    if not lacks:
        return Check("Python packages", f"all {len(dict(needs))}")
    target = f"'.[{extra}]'" if extra else "."
    remedy = f"in a clone of Hocket: pip install {target}"
    return Check("Python packages", ", ".join(lacks.values()), remedy)


def _agent() -> Iterator[Check]:
    yield _packages(None)
    torch = _version_of("torch")
    remedy = "pip install torch, for `hocket run`; the Agent class works without it"
    yield Check("PyTorch", torch or "not installed", None if torch else remedy, needed=False)


def _steering() -> Iterator[Check]:
    """What `hocket run --steering ports` needs. This builds the shim, as the first run would."""
    if sys.platform != "linux":
        yield Check("Linux", sys.platform, "the shim needs Linux; use port-ranges steering")
        return
    from hocket.agent.nics import RDMA_DEVICES
    from hocket.agent.shim.library import VERBS, ShimError, shim_folder

    try:
        folder = shim_folder(os.environ)
    except ShimError as error:
        yield Check("the shim", str(error), error.remedy)
        return
    yield Check("the shim", str(folder))
    devices = sorted(device.name for device in RDMA_DEVICES.glob("*"))
    yield Check("RDMA devices", ", ".join(devices) or "none, so only TCP is steered")
    if (folder / VERBS).exists():
        yield Check("queue pairs", "the shim was built with libibverbs")
    else:
        remedy = "apt-get install libibverbs-dev, where the shim is built"
        yield Check("queue pairs", "the shim was built without libibverbs", remedy, bool(devices))


def _is_writable(folder: Path) -> bool:
    """Whether it, or the nearest folder above it that exists, can be written."""
    nearest = next(
        each for each in (folder, *folder.absolute().parents) if os.access(each, os.F_OK)
    )
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _kernel_cache() -> Check:
    """The places that numba tries, in its order."""
    places = (
        os.getenv("NUMBA_CACHE_DIR"),
        Path(__file__).parents[1] / "routing" / "__pycache__",
        Path(os.getenv("XDG_CACHE_HOME") or Path(os.getenv("HOME", "/"), ".cache"), "numba"),
    )
    name = "a cache for compiled code"
    if usable := next((place for place in places if place and _is_writable(Path(place))), None):
        return Check(name, str(usable))
    return Check(name, "no writable folder", "set NUMBA_CACHE_DIR to a folder that you can write")


def _controller() -> Iterator[Check]:
    yield _packages("controller")
    if sys.platform == "win32":
        yield Check("system", "Windows", "use Linux, or WSL")
        return
    import resource

    yield _kernel_cache()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    few = 0 <= most < _ENOUGH_OPEN_FILES
    remedy = "each agent and switch holds one: raise LimitNOFILE, or nofile in limits.conf"
    found = f"up to {most:,}" if most >= 0 else "no limit"
    yield Check("open files", found, remedy if few else None, needed=False)


def _lab() -> Iterator[Check]:
    yield _packages("lab")
    if sys.platform != "linux":
        yield Check("Linux", sys.platform, "use a Linux machine; `hocket simulate` runs anywhere")
        return
    absent = [program for program in PACKAGE_OF_PROGRAM if not shutil.which(program)]
    if absent:
        packages = " ".join(sorted({PACKAGE_OF_PROGRAM[program] for program in absent}))
        remedy = f"apt-get install {packages}; some go in /usr/sbin, which must be on the PATH"
        yield Check("programs", f"no {', '.join(absent)}", remedy)
    else:
        yield Check("programs", f"all {len(PACKAGE_OF_PROGRAM)}")
    if os.geteuid() != 0:
        yield Check("root", "not root", "use sudo, for the lab and for this to check the kernel")
        return
    yield Check("root", "yes")
    if not absent:
        yield from _kernel_features()


def _kernel_features() -> Iterator[Check]:
    """Each is tried in a network namespace that ends with the try."""
    for name, script, remedy in _KERNEL_PROBES:
        tried = subprocess.run([*_NAMESPACES, "sh", "-c", script], capture_output=True, text=True)
        if tried.returncode:
            yield Check(name, " ".join(tried.stderr.split()) or "refused", remedy)
            return  # The later ones build on this one.
        yield Check(name, "can be made")


_PARTS: dict[str, Callable[[], Iterator[Check]]] = {
    "agent": _agent,
    "steering": _steering,
    "controller": _controller,
    "lab": _lab,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hocket doctor",
        description="Say what this machine lacks, and how to get it. Exits with 1 if a part "
        "cannot run here.",
    )
    parser.add_argument("part", nargs="?", choices=list(_PARTS), help="Check this part alone.")
    parser.add_argument("--json", action="store_true", help="Print one JSON document.")
    return parser


def main(argv: Sequence[str]) -> int:
    flags = _parser().parse_args(argv)
    checks = {part: list(_PARTS[part]()) for part in ([flags.part] if flags.part else _PARTS)}
    ready = {part: not any(c.remedy and c.needed for c in each) for part, each in checks.items()}
    if flags.json:
        print_json(
            {
                part: {"ready": ready[part], "checks": [*map(asdict, checks[part])]}
                for part in checks
            }
        )
    else:
        for part in checks:
            print(f"{part}: {'ready' if ready[part] else 'not ready'}")
            print(*map(_lines, checks[part]), sep="\n")
    return 0 if all(ready.values()) else 1


def _lines(check: Check) -> str:
    if check.remedy is None:
        return f"  ok     {check.name}: {check.found}"
    mark = "LACKS" if check.needed else "note"
    return f"  {mark:5}  {check.name}: {check.found}\n         {check.remedy}"
