"""Rebuild tables 2 and 3 and figures 1 to 6 and 10 of "Machine Learning-Informed 3+1 Sterile
Neutrino Global Fits using Posterior Density Estimation of Electron Disappearance Data".

python scripts/neural_figures.py [FOLDER]

Every estimator and result is kept in the folder, so an interrupted run goes on where it stopped.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from posterior_figures import CLASSES, SINGLES, save_panels, stored_fit

import jaxsterile as js

METHODS = ("npe", "fmpe", "npse", "dnre")
FOLD_FILE, FOLD_EPOCHS, FOLD_TESTS = 200_000, 15, 300
# For the classes and the single experiments.
PART_EPOCHS, PART_TRIALS = 20, {"grid": 15, "trials": 200}
EXAMPLES = {"null-like": js.Sterile(1.0, 0.003), "signal-like": js.Sterile(2.0, 0.25)}
COVERAGE_POINTS = ((0.05, 0.0041), (0.9, 0.031), (2.6, 0.09), (14.5, 0.32), (55, 0.2), (1.3, 0.25))
COVERAGE_TRIALS = 2000


class Study:
    """The folder of results."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        """A result, computed once."""
        if not (path := self.folder / name / "result.h5").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            compute().save(path)
        return js.load_result(path)

    def estimator(self, method: str, name: str = "nue") -> js.Estimator:
        """Trained by default on `nue`, and more briefly on its parts."""
        label, epochs = (method, None) if name == "nue" else (f"{method}_{name}", PART_EPOCHS)
        return self.kept(label, lambda: js.train(js.load(name), method, epochs=epochs))

    def regions(self, name: str, finder: str) -> js.NetworkFit:
        """Feldman-Cousins with the DNRE ratio and this method's MAP."""
        networks = self.estimator("dnre", name), self.estimator(finder, name)
        size = {} if name == "nue" else PART_TRIALS
        label = f"trials_{name}_{finder}"
        return self.kept(label, lambda: js.network_fit(js.load(name), *networks, **size))

    def table_3_and_figure_1(self) -> None:
        """The scores on fresh simulations."""
        estimators = [self.estimator(method) for method in METHODS]
        scores = self.kept("comparison", lambda: js.compare(js.load("nue"), estimators))
        print(f"Table 3\n{scores}\n", flush=True)
        save_panels(
            ["log_scores", "map_errors", "coverage"],
            lambda name, ax: getattr(js.plots, name)(scores, ax),
            self.folder / "figure_1",
        )

    def table_2(self) -> None:
        """Five-fold cross-validation, with five short trainings of each method."""
        nue = js.load("nue")
        print("Table 2")
        with tempfile.TemporaryDirectory() as scratch:
            file = js.simulate(nue, Path(scratch, "simulations.h5"), FOLD_FILE)
            for method in ("exact", *METHODS):
                if not (path := self.folder / f"folds_{method}.json").exists():
                    table = js.cross_validate(
                        nue, method, file, test_size=FOLD_TESTS, epochs=FOLD_EPOCHS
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
            nue, truth = js.load("nue"), EXAMPLES[name]
            result = self.estimator("fmpe").posterior(nue, nue.simulate(jax.random.key(0), truth))
            ax.plot(truth.sin2_2theta_ee, truth.dm2, "rx", label=f"Truth ({name})", zorder=3)
            js.plots.credible_regions(result, ax, zoom=name == "signal-like")

        save_panels(list(EXAMPLES), simulated, self.folder / "figure_2")
        for number, names in ((3, ["nue"]), (4, CLASSES), (10, SINGLES)):
            save_panels(names, real, self.folder / f"figure_{number}")

    def trials(self) -> None:
        """Figures 5 and 6 over the exact regions, and the coverage off the trials' grid."""

        def draw(name: str, ax: Axes) -> None:
            exact = stored_fit(name, self.folder)
            js.plots.regions(exact, ax, levels=[0.95], zoom=name == "nue", wilks=False)
            js.plots.outline(self.regions(name, "dnre"), ax, colour="#d55e00")
            if name == "nue":
                js.plots.outline(self.regions(name, "npe"), ax, colour="black", style="dashed")

        save_panels(["nue"], draw, self.folder / "figure_6")
        save_panels(CLASSES, draw, self.folder / "figure_5")
        nue, points = js.load("nue"), js.Sterile(*np.transpose(COVERAGE_POINTS))
        for finder in ("npe", "dnre"):
            statistic = js.NetworkStatistic(self.estimator("dnre"), self.estimator(finder))
            fresh = js.run_trials(nue, points, trials=COVERAGE_TRIALS, seed=1, statistic=statistic)
            result = self.regions("nue", finder)
            critical = result.feldman_cousins.critical_values(0.9, at=points)
            covered = np.mean(np.asarray(fresh.delta_chi2) <= critical[:, None], axis=1)
            print(f"{result}\n90% coverage: {', '.join(f'{each:.1%}' for each in covered)}")


if __name__ == "__main__":
    study = Study(Path(sys.argv[1] if sys.argv[1:] else "results/neural"))
    study.table_3_and_figure_1()
    study.posteriors()
    study.trials()
    study.table_2()
