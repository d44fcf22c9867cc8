"""Rebuild figures 2 to 15 of "Wilks's theorem, global fits, and neutrino oscillations".

python scripts/wilks_figures.py [FOLDER]

The trials are kept in the folder, so an interrupted run goes on where it stopped.
"""

import argparse
import itertools
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.interpolate import interp1d

import jaxsterile as js
from jaxsterile.experiments.toys import slope
from jaxsterile.frequentist import wilks_critical_value
from jaxsterile.physics import CHANNELS, Plane

M = np.r_[np.geomspace(0.01, 3, 120, endpoint=False), np.arange(3, 100.01, 0.1)]
AMPLITUDES = np.r_[0, np.geomspace(1e-3, 1, 40)]
SMALL_MIXINGS = js.Sterile.from_amplitude(0.0, AMPLITUDES).ue4
REGIONS = {0.99: "#0072b2", 0.95: "#009e73", 0.9: "#d55e00"}


def save(figure: Figure, path: Path) -> None:
    """As PNG and PDF."""
    for suffix in ("png", "pdf"):
        figure.savefig(path.with_suffix(f".{suffix}"), dpi=120)
    plt.close(figure)


def panels(rows: int, columns: int, size: float = 4.6, **shared: bool) -> tuple[Figure, list[Axes]]:
    """A figure and its axes."""
    figure, grid = plt.subplots(
        rows,
        columns,
        figsize=(size * columns + 1, size * rows),
        squeeze=False,
        layout="constrained",
        **shared,
    )
    return figure, list(grid.flat)


def responses(path: Path) -> None:
    """Figure 2."""
    figure, (ax,) = panels(1, 1)
    mixing = np.linspace(0, 1, 201)
    ax.plot(mixing, slope(mixing), label="Linear: f(A)")
    ax.plot(mixing, 4 * mixing * (1 - mixing), label="Oscillatory: 4 A (1 - A)")
    ax.set(xlabel="A", ylabel="Response")
    ax.legend()
    save(figure, path)


def single_fits(data: np.ndarray, folder: Path) -> None:
    """Figures 3 and 7: one pseudoexperiment, fitted by the linear model and then by both."""
    toys = {name: js.toy(name) for name in ("linear", "oscillatory")}
    fitted = {name: toy.expected(js.best_fit(toy, data).point) for name, toy in toys.items()}
    toy = toys["linear"]
    for number, shown in ((3, ["linear"]), (7, list(toys))):
        figure, axes = panels(1, 3)
        for ax, channel, each, bins in zip(
            axes, CHANNELS, toy.measurements, toy.slices.values(), strict=True
        ):
            (view,), counts = each.panels, each.covariance is None
            errors = np.sqrt(data[bins] if counts else np.diag(each.covariance))
            ax.errorbar(view.centres, data[bins], errors, fmt="ko", ms=3, lw=0.8, label="Toy data")
            ax.plot(view.centres, toy.expected(js.NULL)[bins], "--", color="0.5", label="Null")
            for name in shown:
                ax.plot(view.centres, fitted[name][bins], label=f"Best {name} fit")
            ax.set(xlabel="x", ylabel=view.y_label, title=channel)
        axes[0].legend()
        save(figure, folder / f"figure_{number}")


def profiles(data: np.ndarray) -> dict[str, np.ndarray]:
    """The oscillatory toy's chi2 over (m, amplitude) of each channel, with the rest profiled."""
    toy = js.toy("oscillatory")
    ee, mumu, mue = (
        js.scan(toy.part([name]), data[bins], dm2=M, mixing=SMALL_MIXINGS, progress=False).chi2
        for name, bins in toy.slices.items()
    )
    squares = np.r_[SMALL_MIXINGS**2, 1 - SMALL_MIXINGS**2]
    is_unitary = np.add.outer(squares, squares) <= 1 + 1e-9
    grid = interp1d(AMPLITUDES, mue)(np.minimum(4 * np.outer(squares, squares), 1))
    grid += np.tile(ee, 2)[:, :, None] + np.tile(mumu, 2)[:, None]
    grid = np.where(is_unitary, grid, np.inf).reshape(len(M), 2, len(AMPLITUDES), 2, -1)

    # At a fixed appearance amplitude, one mixing sets the other.
    own = squares[squares > 0]
    other = AMPLITUDES[:, None] / (4 * own)
    amplitudes = np.clip([4 * each * (1 - each) for each in np.broadcast_arrays(own, other)], 0, 1)
    curves = [interp1d(AMPLITUDES, each) for each in (ee, mumu)]
    costs = [
        np.where(own + other <= 1 + 1e-9, first(amplitudes[0]) + second(amplitudes[1]), np.inf).min(
            axis=-1
        )
        for first, second in (curves, curves[::-1])
    ]
    return {
        "ee": grid.min(axis=(1, 3, 4)),
        "mumu": grid.min(axis=(1, 2, 3)),
        "mue": mue + np.minimum(*costs),
    }


def draw_allowed(ax: Axes, chi2: dict[str, np.ndarray], channel: str) -> None:
    """Wilks' regions for two degrees of freedom."""
    delta_chi2 = chi2[channel][:, 1:] - min(each.min() for each in chi2.values())
    for level, colour in REGIONS.items():
        ax.contourf(AMPLITUDES[1:], M, delta_chi2, [-1, wilks_critical_value(level)], colors=colour)
    label_plane(ax, channel)


def label_plane(ax: Axes, channel: str) -> None:
    """Logarithmic axes, labelled on the outside."""
    ax.set(xscale="log", yscale="log", xlabel=Plane(channel).amplitude_label, ylabel="m")
    ax.label_outer()


def allowed_regions(data: np.ndarray, critical_90: float, folder: Path) -> None:
    """Figures 12 to 15."""
    each = list(map(profiles, data))
    title = "Toy model. Wilks' regions: 90% (orange), 95% (green), 99% (blue)"
    for name, channel, shape in (
        ("12", "ee", (1, 1, 5.5)),
        ("13", "ee", (4, 5, 2.2)),
        ("14_top", "mumu", (4, 5, 2.2)),
        ("14_bottom", "mue", (4, 5, 2.2)),
    ):
        figure, axes = panels(*shape)
        for ax, chi2 in zip(axes, each, strict=False):
            draw_allowed(ax, chi2, channel)
        figure.suptitle(title)
        save(figure, folder / f"figure_{name}")

    figure, axes = panels(2, 4, 3.0)
    for above, below, chi2, x in zip(axes[:4], axes[4:], each, data, strict=False):
        draw_allowed(above, chi2, "ee")
        from_null = chi2["ee"][:, 1:] - js.toy("oscillatory").chi2(js.NULL, x)
        for value, style in ((wilks_critical_value(0.9), "solid"), (critical_90, "dotted")):
            below.contour(
                AMPLITUDES[1:],
                M,
                from_null,
                [value],
                colors="black",
                linestyles=style,
                linewidths=0.7,
            )
        label_plane(below, "ee")
    figure.suptitle(
        f"{title}. Below: 90% exclusion by Wilks (solid), and at {critical_90:.1f} (dotted)"
    )
    save(figure, folder / "figure_15")


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("results/wilks"))
    parser.add_argument(
        "--trials", type=int, default=100_000, help="of each study, without oscillation"
    )
    parser.add_argument("--grid", type=int, default=25, help="points along each axis of a study")
    parser.add_argument("--more-bins", type=int, default=100, help="of the larger toys")
    parser.add_argument(
        "--realisations", type=int, default=20, help="in figures 13 and 14, up to 20"
    )
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Run the four studies, and draw everything."""
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    studies = {}
    for model, bins in itertools.product(("linear", "oscillatory"), (20, options.more_bins)):
        studies[model, bins] = js.wilks(
            js.toy(model, bins),
            trials=options.trials,
            grid=options.grid,
            store=folder / f"{model}_{bins}",
        )
        print(studies[model, bins], flush=True)
    both_sizes = [("oscillatory", 20), ("oscillatory", options.more_bins)]
    for number, (toys, names) in {
        4: ([("linear", 20)], ["global"]),
        5: ([("linear", 20)], ["disappearance", "appearance"]),
        6: ([("linear", 20)], ["pg"]),
        8: (both_sizes, ["global"]),
        9: (both_sizes, ["disappearance"]),
        10: (both_sizes, ["appearance"]),
        11: (both_sizes, ["pg"]),
    }.items():
        figure, axes = panels(1, len(toys) * len(names), 5.5)
        for ax, (key, name) in zip(axes, [(k, n) for k in toys for n in names], strict=True):
            js.plots.distribution(studies[key], name, ax)
        save(figure, folder / f"figure_{number}")

    null = js.Sterile(np.ones(options.realisations), 0.0)
    data = np.asarray(js.toy("oscillatory").simulate(jax.random.key(0), null), float)
    responses(folder / "figure_2")
    single_fits(data[0], folder)
    allowed_regions(data, studies["oscillatory", 20].summary()["global"]["critical_90"], folder)


if __name__ == "__main__":
    main(parse_options())
