"""How much a second Dask worker speeds up a sweep, as the whole command's time.

Needs two idle cores.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCENARIO = Path(__file__).parent.parent / "examples" / "llm-cluster.yaml"
FLAGS = ("--policies", "ecmp,least-loaded,temporal", "--seeds", "40")


def sweep(workers: int) -> tuple[float, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hocket.cli", "experiment", str(SCENARIO), *FLAGS]
        began = time.perf_counter()
        subprocess.run(
            [*command, "--workers", str(workers), "-o", folder], check=True, capture_output=True
        )
        return time.perf_counter() - began, (Path(folder) / "results.csv").read_bytes()


def main() -> None:
    (one_s, one), (two_s, two) = sweep(1), sweep(2)
    print(f"One worker {one_s:.0f} s, two {two_s:.0f} s: {one_s / two_s:.2f} times as fast.")
    print("The results are", "the same." if one == two else "DIFFERENT.")


if __name__ == "__main__":
    main()
