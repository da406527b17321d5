"""A dead man's switch: `guard.py SECONDS FOLDER COMMAND...` runs the speaker while it is fed.

Routes last as long as their speaker does. So the speaker is killed when the daemon has written
nothing to this process for that long, or has gone. The kernel kills it if this process dies.
It imports nothing of Hocket's, so that it is small.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys

_PR_SET_PDEATHSIG = 1


def main(patience_s: float, folder: str, command: list[str]) -> None:
    prctl = ctypes.CDLL(None).prctl
    speaker = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    while speaker.poll() is None and select.select([0], [], [], patience_s)[0] and os.read(0, 4096):
        pass
    speaker.kill()
    speaker.wait()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2], sys.argv[3:])
