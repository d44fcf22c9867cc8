"""Print the table of docs/significance.md: electron disappearance, by Wilks and by trials.

python scripts/significances.py
"""

import argparse

import jaxsterile as js
from jaxsterile.experiments.registry import groups


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=[*groups()["nue"], "reactor", "nue", "builtin", "gallium"]
    )
    parser.add_argument(
        "--null-trials", type=int, default=100_000, help="plain ones, without oscillation"
    )
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print a row for each name."""
    print("| | Δχ² | Wilks p | σ | Trials p | σ | Trials' error |\n|---|---|---|---|---|---|---|")  # noqa: RUF001
    for name in options.names:
        result = js.fit(
            js.load(name), trials=50, grid=2, null_trials=options.null_trials, progress=False
        )
        wilks, trials = result.best_fit.wilks, result.p_value
        error = (trials.p_high - trials.p_low) / 3.92 / trials.p
        print(
            f"| `{name}` | {result.best_fit.delta_chi2_null:.1f} | {wilks.p:.2g} | "
            f"{wilks.sigma:.2f} | {trials.p:.2g} | "
            f"{trials.sigma:.2f} | {error:.1%}, {trials.method} |",
            flush=True,
        )


if __name__ == "__main__":
    main(parse_options())
