"""Time and peak memory of `jaxsterile fit` from a cold start, and with ten times the trials.

python benchmarks/command.py
"""

import os
import subprocess
import sys
import tempfile
import time

RUNS = (["fit"], ["fit", "nue"], ["fit", "--trials", "10000", "--null-trials", "1000000"])


def measure(arguments: list[str]) -> tuple[float, float]:
    """The seconds and the gigabytes that a command takes in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jaxsterile", *arguments, "--out", folder]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"jaxsterile {' '.join(arguments)} failed")
        unit = 1 if sys.platform == "darwin" else 1024
        return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


if __name__ == "__main__":
    for run in RUNS:
        seconds, gigabytes = measure(run)
        print(f"jaxsterile {' '.join(run)}: {seconds:.0f} s, {gigabytes:.2f} GB")
