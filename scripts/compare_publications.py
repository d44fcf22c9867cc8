"""Fit each experiment and group alone, and print our side of the table in docs/experiments.md.

python scripts/compare_publications.py [NAMES]
"""

import argparse

from global_results import significance

import jaxsterile as js
from jaxsterile.experiments.registry import entries
from jaxsterile.frequentist.grids import is_quick
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.runs.runner import Runner


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*entries(), "gallium", "reactor", "seven"])
    parser.add_argument(
        "--trials", type=int, default=100_000, help="a tenth of them where the fit is slow"
    )
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print a row for each name."""
    js.cache_compiled_code()
    campaign = Campaign(Runner(progress=False), seed=0)
    print("| name | null chi2 | null less best | best fit | Wilks | by trials |")
    for name in options.names:
        experiment = js.load(name)
        minima = js.best_fit(experiment)
        by_trials = "-"
        if not experiment.maps:
            trials = options.trials if is_quick(experiment) else options.trials // 10
            value = significance(campaign, experiment, minima, trials)["trials"]
            by_trials = f"{value['sigma']:.1f}, p = {value['p']:.2g}"
        print(
            f"| `{name}` | {minima.chi2_null:.1f} | {minima.delta_chi2_null:.1f} "
            f"| {minima.place} | {minima.wilks.sigma:.1f} | {by_trials} |",
            flush=True,
        )


if __name__ == "__main__":
    main(parse_options())
