"""Fit each experiment and group alone, and print the table of docs/experiments.md.

python scripts/compare_publications.py [NAMES]
"""

import sys

import jaxsterile as js
from jaxsterile.experiments.registry import entries, groups

if __name__ == "__main__":
    print("| name | null chi2 | null less best | best fit | Wilks | p by trials |")
    for name in sys.argv[1:] or [*entries(), *groups()]:
        experiment = js.load(name)
        minima = js.best_fit(experiment)
        by_trials = "-"
        if not experiment.maps:
            trials = 100_000 if experiment.is_tabulable_plane else 10_000
            value = js.run_trials(experiment, trials=trials).p_value(minima.delta_chi2_null)
            by_trials = f"{'< ' * value.is_bound}{value.p:.2g}"
        print(
            f"| `{name}` | {minima.chi2_null:.1f} | {minima.delta_chi2_null:.1f} "
            f"| {minima.place} | {minima.wilks.sigma:.1f} | {by_trials} |",
            flush=True,
        )
