"""Fit each experiment and group alone, and print the table of docs/experiments.md.

python scripts/compare_publications.py [NAMES]
"""

import argparse

import jaxsterile as js
from jaxsterile.experiments.registry import entries, groups
from jaxsterile.frequentist.grids import is_quick


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*entries(), *groups()])
    parser.add_argument(
        "--trials", type=int, default=100_000, help="a tenth of them where the fit is slow"
    )
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print a row for each name."""
    print("| name | null chi2 | null less best | best fit | Wilks | p by trials |")
    for name in options.names:
        experiment = js.load(name)
        minima = js.best_fit(experiment)
        by_trials = "-"
        if not experiment.maps:
            trials = options.trials if is_quick(experiment) else options.trials // 10
            value = js.run_trials(experiment, trials=trials).p_value(minima.delta_chi2_null)
            by_trials = f"< {value.p:.2g}" if value.is_bound else f"{value.p:.2g}"
        print(
            f"| `{name}` | {minima.chi2_null:.1f} | {minima.delta_chi2_null:.1f} "
            f"| {minima.place} | {minima.wilks.sigma:.1f} | {by_trials} |",
            flush=True,
        )


if __name__ == "__main__":
    main(parse_options())
