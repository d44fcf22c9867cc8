"""The full runs of docs/neural.md on `nue`, each from a cold start, and their comparison.

python benchmarks/neural.py [FOLDER]

A run that the folder already holds is not repeated.
"""

import sys
import tempfile
from pathlib import Path

from command import measure

import jaxsterile as js

RUNS = {
    "npe": [],
    "fmpe": ["--method", "fmpe"],
    "npse": ["--method", "npse"],
    "dnre": ["--method", "dnre"],
    "npe_plain": ["--summary", "plain"],
}


def report(arguments: list[str], folder: Path) -> None:
    """Run a command, and print what it cost."""
    seconds, gigabytes = measure(arguments, folder)
    print(f"jaxsterile {' '.join(arguments)}: {seconds:.0f} s, {gigabytes:.2f} GB", flush=True)


def main(folder: Path) -> None:
    """Simulate, train and compare."""
    with tempfile.TemporaryDirectory() as scratch:
        report(["simulate", "nue"], Path(scratch))
    for name, options in RUNS.items():
        report(["train", "nue", *options], folder / name)
    report(["compare", *(str(folder / name) for name in RUNS)], folder / "comparison")
    print(js.load_result(folder / "comparison"))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "results/neural"))
