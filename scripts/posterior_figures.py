"""Draw figures 7, 4 and 10 of "Machine Learning-Informed 3+1 Sterile Neutrino Global Fits using
Posterior Density Estimation of Electron Disappearance Data", from the exact posterior.

python scripts/posterior_figures.py [FOLDER]

Each fit's trials are kept in the folder, so a second run only draws.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

import jaxsterile as js

CLASSES = ("reactor", "gallium", "karmen_lsnd")
SINGLES = ("stereo", "prospect", "danss", "neos", "sage_gallex", "best", "karmen_lsnd")


def stored_fit(name: str, folder: Path) -> js.Fit:
    """The default fit of an experiment, computed once."""
    experiment = js.load(name)
    path = folder / f"fit-{name}-{experiment.fingerprint}.h5"
    if not path.exists():
        js.fit(experiment, null_trials=1000).save(path)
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


def main(folder: Path) -> None:
    """Write the three figures."""
    folder.mkdir(parents=True, exist_ok=True)

    def draw(name: str, ax: Axes) -> None:
        js.plots.credible_regions(js.posterior(js.load(name)), ax)
        js.plots.outline(stored_fit(name, folder), ax, level=0.95)

    for number, names in ((7, ["nue"]), (4, CLASSES), (10, SINGLES)):
        save_panels(names, draw, folder / f"figure_{number}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "results/posterior_figures"))
