"""Draw figures 7, 4 and 10 of "Machine Learning-Informed 3+1 Sterile Neutrino Global Fits using
Posterior Density Estimation of Electron Disappearance Data", from the exact posterior.

python scripts/posterior_figures.py [FOLDER]

Each fit's trials are kept in the folder, so a second run only draws.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

import jaxsterile as js

CLASSES = ("stereo+prospect+danss+neos", "gallium", "karmen_lsnd")
SINGLES = ("stereo", "prospect", "danss", "neos", "sage_gallex", "best", "karmen_lsnd")


def figures_parser(description: str | None, folder: str) -> argparse.ArgumentParser:
    """The options that say which experiments are drawn, and how they are fitted."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(folder))
    parser.add_argument("--experiment", default="seven", help="the global fit")
    parser.add_argument("--classes", nargs="+", default=CLASSES)
    parser.add_argument("--singles", nargs="+", default=SINGLES)
    parser.add_argument("--trials", type=int, help="the worth of an exact fit's critical values")
    parser.add_argument("--grid", type=int, help="points along each axis of an exact fit")
    return parser


def stored_fit(name: str, options: argparse.Namespace) -> js.Fit:
    """The fit of an experiment, computed once for each size."""
    experiment = js.load(name)
    given = {"trials": options.trials, "grid": options.grid}
    sizes = "".join(f"-{key}{value}" for key, value in given.items() if value is not None)
    path = options.folder / f"fit-{name}-{experiment.fingerprint}{sizes}.h5"
    if not path.exists():
        js.fit(experiment, trials=options.trials, grid=options.grid, null_trials=1000).save(path)
    return js.Fit.load(path)


def save_panels(names: Sequence[str], draw: Callable[[str, Axes], object], path: Path) -> None:
    """A figure with a panel for each name, as PNG and PDF."""
    columns = min(len(names), 4)
    rows = -(-len(names) // columns)
    size = (max(5.2 * columns, 6.4), 6.2 * rows)
    figure = plt.figure(figsize=size, layout="constrained")
    for position, name in enumerate(names, 1):
        print(f"{path.name}: {name}", file=sys.stderr)
        draw(name, figure.add_subplot(rows, columns, position))
    for suffix in (".png", ".pdf"):
        figure.savefig(path.with_suffix(suffix), dpi=120)
    plt.close(figure)


def main(options: argparse.Namespace) -> None:
    """Write the three figures."""
    options.folder.mkdir(parents=True, exist_ok=True)

    def draw(name: str, ax: Axes) -> None:
        js.plots.credible_regions(js.posterior(js.load(name)), ax)
        js.plots.outline(stored_fit(name, options), ax, level=0.95)

    for number, names in ((7, [options.experiment]), (4, options.classes), (10, options.singles)):
        save_panels(names, draw, options.folder / f"figure_{number}")


if __name__ == "__main__":
    main(figures_parser(__doc__, "results/posterior_figures").parse_args())
