"""Fit each experiment and group alone, and print the table of docs/experiments.md.

python scripts/compare_publications.py
"""

import jaxsterile as js
from jaxsterile.experiments.registry import entries

if __name__ == "__main__":
    print("| name | null chi2 | null less best | best dm2 | amplitude | Wilks | p by trials |")
    for name in [*entries(), "reactor", "gallium", "builtin", "nue"]:
        experiment = js.load(name)
        minima = js.best_fit(experiment)
        by_trials = js.run_trials(experiment, trials=100_000).p_value(minima.delta_chi2_null)
        print(
            f"| `{name}` | {minima.chi2_null:.1f} | {minima.delta_chi2_null:.1f} "
            f"| {minima.best.dm2:.3g} | {minima.best.sin2_2theta_ee:.2g} "
            f"| {minima.wilks.sigma:.1f} | {'< ' * by_trials.is_bound}{by_trials.p:.2g} |"
        )
