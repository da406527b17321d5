"""A training script without PyTorch. It makes a few steps, and then waits to be told what to do.

`deaf` ignores the request for a checkpoint, and `fail-once` fails on its first start. `orphan`
leaves a daemon behind.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

job, rank, modes = os.environ["HOCKET_JOB"], os.environ.get("RANK", "0"), sys.argv[1:]
saved, asked = Path(f"{job}.saved"), []
signal.signal(signal.SIGTERM, lambda *_: "deaf" in modes or asked.append(True))
pids = [os.getpid()]
if "deaf" in modes:
    pids.append(subprocess.Popen(["sleep", "200"], start_new_session=True).pid)
if "orphan" in modes:
    detach = "setsid sleep 200 > /dev/null & echo $!"
    pids.append(int(subprocess.check_output(detach, shell=True)))
told = {"pids": pids, "arguments": modes, **os.environ}
Path(f"{job}.{os.environ['HOCKET_GENERATION']}.{rank}.json").write_text(json.dumps(told))
if "fail-once" in modes and rank == "0" and not Path(f"{job}.failed").exists():
    Path(f"{job}.failed").touch()
    sys.exit(7)

step = (int(saved.read_text()) if saved.exists() else 0) + 10
os.write(1, f"\x1b[31mstep: {step}\x1b[0m rank {rank} is ready\n".encode())
give_up_at = time.monotonic() + 200
while not (asked or Path(f"{job}.done").exists() or time.monotonic() > give_up_at):
    time.sleep(0.02)
if asked and rank == "0":
    saved.write_text(str(step))
