"""`jaxsterile fit`."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Output, point_to_all_seven
from jaxsterile.experiments.limits import load_limit
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.global_fit import fit_settings
from jaxsterile.frequentist.significance import check_supported

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = ("regions", "regions_zoom", "critical_values", "null_distribution")


def command(
    experiments: options.Experiments = None,
    trials: Annotated[int, typer.Option(help="Pseudoexperiments at each grid point.")] = 1000,
    grid: Annotated[int, typer.Option(help="Grid points along dm2, and along Ue4.")] = 50,
    null_trials: Annotated[int, typer.Option(help="Pseudoexperiments of the null.")] = 100_000,
    cl: Annotated[
        list[float] | None,
        typer.Option(
            metavar="LEVEL",
            help="A confidence level to draw, such as 0.95. Repeatable. [default: 0.9, 0.95, 0.99]",
        ),
    ] = None,
    overlay: options.Overlays = None,
    gallium_model: options.GalliumModel = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit the data, and draw allowed regions by Feldman-Cousins trials and by Wilks' theorem.

    If the folder has the same fit, its trials are reused and only the figures are drawn again.
    """
    limits = overlay or []
    settings = fit_settings(trials=trials, grid=grid, null_trials=null_trials, seed=seed)
    for level in cl or []:
        check_supported(level, trials)
    for limit in limits:
        load_limit(limit)
    names, experiment = options.chosen_experiments(experiments, gallium_model)
    figures = [*_FIGURES, *(f"spectra_{name}" for name in experiment.names)]
    provenance = Provenance.of(experiment, None, **settings)
    output = Output.prepare(out, js.Fit.kind, names, provenance, figures, overwrite)

    if result := output.earlier_result():
        print(f"Reusing the trials in {output.folder}", file=sys.stderr)
    else:
        print(f"Compiling the fit of {experiment.n_bins} bins", file=sys.stderr)
        result = js.fit(experiment, trials=trials, grid=grid, null_trials=null_trials, seed=seed)
    print(result, flush=True)
    levels = cl or result.usual_levels
    output.write(result, result.summary(), _figures(experiment, result, levels, limits))
    print(f"\nWrote summary.json, result.h5 and figures to {output.folder}")
    point_to_all_seven(experiment, "fit")


def _figures(
    experiment: js.Experiment, result: js.Fit, levels: Sequence[float], limits: Sequence[str]
) -> Iterator["Figure"]:
    plots: Any = js.plots
    for zoom in (False, True):
        ax = plots.regions(result, levels=levels, zoom=zoom)
        for limit in limits:
            plots.overlay_limit(limit, ax)
        yield ax.figure
    yield plots.critical_values(result, level=0.95 if 0.95 in levels else levels[0]).figure
    yield plots.null_distribution(result).figure
    for name in experiment.names:
        yield plots.spectra_figure(experiment, result, name)
