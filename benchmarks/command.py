"""Time and peak memory of `jaxsterile fit` from a cold start, and at a level of 5 sigma.

python benchmarks/command.py ["COMMAND" ...]
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = ("fit", "fit seven", "fit nue", "fit seven --cl 5sigma")


def measure(arguments: list[str], folder: Path) -> tuple[float, float]:
    """The seconds and the gigabytes that a command takes in a new process."""
    command = [sys.executable, "-m", "jaxsterile", *arguments, "--out", str(folder)]
    cold = os.environ | {"JAXSTERILE_CACHE": "off"}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=cold) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"jaxsterile {' '.join(arguments)} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=COMMANDS, help="each in quotes")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the cost of each command."""
    for command in options.commands:
        with tempfile.TemporaryDirectory() as scratch:
            seconds, gigabytes = measure(shlex.split(command), Path(scratch))
        print(f"jaxsterile {command}: {seconds:.0f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main(parse_options())
