"""The full runs of docs/neural.md on `seven`, each from a cold start, and their comparison.

python benchmarks/neural.py [FOLDER]

A run that the folder already holds is not repeated.
"""

import argparse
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


def passed_on(**values: int | None) -> list[str]:
    """The options that were given. For the others, the command has its own defaults."""
    return [
        f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None
    ]


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("results/neural"))
    parser.add_argument("--experiment", default="seven")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--count", type=int, help="of simulations")
    parser.add_argument("--epochs", type=int, help="of each training")
    parser.add_argument("--width", type=int, help="of each network")
    parser.add_argument("--test-size", type=int, help="of the comparison")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Simulate, train and compare."""
    folder = options.folder
    with tempfile.TemporaryDirectory() as scratch:
        report(["simulate", options.experiment, *passed_on(count=options.count)], Path(scratch))
    sizes = passed_on(epochs=options.epochs, width=options.width)
    for name in options.runs:
        report(["train", options.experiment, *RUNS[name], *sizes], folder / name)
    trained = [str(folder / name) for name in options.runs]
    report(["compare", *trained, *passed_on(test_size=options.test_size)], folder / "comparison")
    print(js.load_result(folder / "comparison"))


if __name__ == "__main__":
    main(parse_options())
