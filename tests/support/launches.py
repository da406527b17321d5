"""`hocket job launch` in the background, and what it has printed."""

import re
import subprocess
import sys
from pathlib import Path

from hocket.emulation.waiting import wait_for
from support.commands import HOCKET

STAND_IN = [sys.executable, str(Path(__file__).with_name("stand_in.py"))]


class Launched:
    """`popen` starts it, as `subprocess.Popen` does."""

    def __init__(self, folder, name, *arguments, popen=subprocess.Popen, **options):
        self.log = folder / f"{name}.log"
        with self.log.open("w") as log:
            command = [*HOCKET, "job", "launch", name, *map(str, arguments)]
            self.process = popen(command, stdout=log, stderr=log, cwd=folder, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output)  # pytest shows this where the test fails.

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, pattern, times=1):
        def found():
            has_ended = self.process.poll() is not None
            matches = re.findall(pattern, self.output)
            assert len(matches) >= times or not has_ended, f"it ended without {pattern!r}"
            return len(matches) >= times and matches

        return wait_for(found, pattern, 120)

    def status(self):
        return self.process.wait(120)
