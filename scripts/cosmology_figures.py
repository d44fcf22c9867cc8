"""Rebuild figures 1 to 4 and Table 3 of "Statistical tests of sterile neutrinos using cosmology and
short-baseline data", from the shipped tables.

python scripts/cosmology_figures.py [FOLDER]
"""

import sys
from pathlib import Path

from wilks_figures import panels, save

import jaxsterile as js
from jaxsterile.cosmology.data_sets import DATA_SETS

PAPER_SETS, SCENARIOS = ("set1", "set2", "set3"), ("thermal", "dw")


def main(folder: Path) -> None:
    """Draw the figures, and print the table for every data set."""
    folder.mkdir(parents=True, exist_ok=True)
    tables = {name: js.cosmology.marginal_likelihood(name) for name in DATA_SETS}
    tests = {(n, s): js.cosmology.compare(tables[n], scenario=s) for n in tables for s in SCENARIOS}

    for number, shape, planes in (
        (1, (1, 3), [("set1", each) for each in (None, *SCENARIOS)]),
        (2, (2, 2), [(name, each) for name in PAPER_SETS[1:] for each in (None, "thermal")]),
    ):
        figure, axes = panels(*shape, 5.8)
        for ax, (name, scenario) in zip(axes, planes, strict=True):
            js.plots.marginal_likelihood(tables[name], ax, scenario=scenario)
        save(figure, folder / f"figure_{number}")
    figure, axes = panels(1, 3, 5.8)
    for ax, name in zip(axes, PAPER_SETS, strict=True):
        js.plots.mass_likelihoods(tests[name, "thermal"], ax)
    save(figure, folder / "figure_3")
    figure, axes = panels(3, 2, 5.2)
    for left, right, name in zip(axes[::2], axes[1::2], PAPER_SETS, strict=True):
        for scenario in SCENARIOS:
            js.plots.bayes_factor(tests[name, scenario], left)
            js.plots.consistency(tests[name, scenario], right)
    save(figure, folder / "figure_4")

    for (name, scenario), test in tests.items():
        ranges = (
            f"{r['evidence']} "
            f"{'for' if r['favours_sterile'] else 'against'} {r['from']:.2f}-{r['to']:.2f}"
            for r in test.jeffreys_ranges
        )
        start = "nowhere" if test.inconsistent_from is None else f"{test.inconsistent_from:.2f}"
        print(f"{name}, {scenario}: {', '.join(ranges)}; 3 sigma from {start}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "results/cosmology"))
