"""Rebuild tables 2 and 3 and figures 1 to 6 and 10 of "Machine Learning-Informed 3+1 Sterile
Neutrino Global Fits using Posterior Density Estimation of Electron Disappearance Data".

python scripts/neural_figures.py [FOLDER]

Every estimator and result is kept in the folder, so an interrupted run goes on where it stopped.
Other sizes need another folder.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from posterior_figures import figures_parser, save_panels, stored_fit

import jaxsterile as js

METHODS = ("npe", "fmpe", "npse", "dnre")
EXAMPLES = {"null-like": js.Sterile(1.0, 0.003), "signal-like": js.Sterile(2.0, 0.25)}
COVERAGE_POINTS = ((0.05, 0.0041), (0.9, 0.031), (2.6, 0.09), (14.5, 0.32), (55, 0.2), (1.3, 0.25))


class Study:
    """The folder of results."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.folder: Path = options.folder
        self.whole: str = options.experiment

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        """A result, computed once."""
        if not (path := self.folder / name / "result.h5").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            compute().save(path)
        return js.load_result(path)

    def estimator(self, method: str, name: str) -> js.Estimator:
        """Trained in full on the global fit, and more briefly on its parts."""
        label = method if name == self.whole else f"{method}_{name}"
        epochs = self.options.epochs if name == self.whole else self.options.part_epochs
        width = self.options.width
        return self.kept(label, lambda: js.train(js.load(name), method, epochs=epochs, width=width))

    def regions(self, name: str, finder: str) -> js.NetworkFit:
        """Feldman-Cousins with the DNRE ratio and this method's MAP."""
        networks = self.estimator("dnre", name), self.estimator(finder, name)
        if name == self.whole:
            size = {"grid": self.options.network_grid, "trials": self.options.network_trials}
        else:
            size = {"grid": self.options.part_grid, "trials": self.options.part_trials}
        label = f"trials_{name}_{finder}"
        return self.kept(label, lambda: js.network_fit(js.load(name), *networks, **size))

    def table_3_and_figure_1(self) -> None:
        """The scores on fresh simulations."""
        estimators = [self.estimator(method, self.whole) for method in self.options.methods]
        scores = self.kept(
            "comparison",
            lambda: js.compare(js.load(self.whole), estimators, test_size=self.options.test_size),
        )
        print(f"Table 3\n{scores}\n", flush=True)
        save_panels(
            ["log_scores", "map_errors", "coverage"],
            lambda name, ax: getattr(js.plots, name)(scores, ax),
            self.folder / "figure_1",
        )

    def table_2(self) -> None:
        """Five-fold cross-validation, with five short trainings of each method."""
        experiment = js.load(self.whole)
        print("Table 2")
        with tempfile.TemporaryDirectory() as scratch:
            file = js.simulate(experiment, Path(scratch, "simulations.h5"), self.options.fold_file)
            for method in ("exact", *self.options.methods):
                if not (path := self.folder / f"folds_{method}.json").exists():
                    table = js.cross_validate(
                        experiment,
                        method,
                        file,
                        test_size=self.options.fold_tests,
                        epochs=self.options.fold_epochs,
                        width=self.options.width,
                    )
                    path.write_text(json.dumps(table))
                table = json.loads(path.read_text())
                cells = (f"{k} {v['mean']:.3f} +- {v['std']:.3f}" for k, v in table.items())
                print(f"{method:5}", ", ".join(cells), flush=True)

    def posteriors(self) -> None:
        """Figures 2, 3, 4 and 10, by flow matching."""

        def real(name: str, ax: Axes) -> None:
            estimator = self.estimator("fmpe", name)
            result = self.kept(f"posterior_{name}", lambda: estimator.posterior(js.load(name)))
            js.plots.credible_regions(result, ax)

        def simulated(name: str, ax: Axes) -> None:
            experiment = js.load(self.whole)
            truth = EXAMPLES[name]
            data = experiment.simulate(jax.random.key(0), truth)
            result = self.estimator("fmpe", self.whole).posterior(experiment, data)
            ax.plot(truth.sin2_2theta_ee, truth.dm2, "rx", label=f"Truth ({name})", zorder=3)
            js.plots.credible_regions(result, ax, zoom=name == "signal-like")

        save_panels(list(EXAMPLES), simulated, self.folder / "figure_2")
        panels = {3: [self.whole], 4: self.options.classes, 10: self.options.singles}
        for number, names in panels.items():
            save_panels(names, real, self.folder / f"figure_{number}")

    def trials(self) -> None:
        """Figures 5 and 6 over the exact regions, and the coverage off the trials' grid."""

        def draw(name: str, ax: Axes) -> None:
            exact = stored_fit(name, self.options)
            js.plots.regions(exact, ax, levels=[0.95], zoom=name == self.whole, wilks=False)
            js.plots.outline(self.regions(name, "dnre"), ax, colour="#d55e00")
            if name == self.whole:
                js.plots.outline(self.regions(name, "npe"), ax, colour="black", style="dashed")

        save_panels([self.whole], draw, self.folder / "figure_6")
        save_panels(self.options.classes, draw, self.folder / "figure_5")
        experiment = js.load(self.whole)
        points = js.Sterile(*np.transpose(COVERAGE_POINTS))
        for finder in ("npe", "dnre"):
            statistic = js.NetworkStatistic(
                self.estimator("dnre", self.whole), self.estimator(finder, self.whole)
            )
            fresh = js.run_trials(
                experiment, points, trials=self.options.coverage_trials, seed=1, statistic=statistic
            )
            result = self.regions(self.whole, finder)
            critical = result.feldman_cousins.critical_values(0.9, at=points)
            covered = np.mean(np.asarray(fresh.delta_chi2) <= critical[:, None], axis=1)
            print(f"{result}\n90% coverage: {', '.join(f'{each:.1%}' for each in covered)}")


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = figures_parser(__doc__, "results/neural")
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=METHODS, help="in the tables"
    )
    parser.add_argument("--width", type=int, default=128, help="of every network")
    parser.add_argument("--epochs", type=int, help="on the global fit")
    parser.add_argument(
        "--part-epochs", type=int, default=20, help="on each class and single experiment"
    )
    parser.add_argument("--test-size", type=int, default=2000, help="of table 3")
    parser.add_argument("--network-grid", type=int, default=20, help="of the networks' trials")
    parser.add_argument("--network-trials", type=int, default=400, help="at each of its points")
    parser.add_argument("--part-grid", type=int, default=15, help="the same, for each class")
    parser.add_argument("--part-trials", type=int, default=200, help="the same, for each class")
    parser.add_argument(
        "--coverage-trials", type=int, default=2000, help="at each point off the grid"
    )
    parser.add_argument("--fold-file", type=int, default=200_000, help="simulations for table 2")
    parser.add_argument("--fold-epochs", type=int, default=15, help="of each fold")
    parser.add_argument("--fold-tests", type=int, default=300, help="of each fold")
    return parser.parse_args()


if __name__ == "__main__":
    study = Study(parse_options())
    study.table_3_and_figure_1()
    study.posteriors()
    study.trials()
    study.table_2()
