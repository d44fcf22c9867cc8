"""`jaxsterile fit`."""

from functools import partial
from typing import Annotated

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Drawing, output_to
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.global_fit import fit_provenance
from jaxsterile.frequentist.pooling.levels import USUAL_LEVELS
from jaxsterile.frequentist.significance import trials_needed

_IN_EACH_PLANE = ("regions", "regions_zoom", "critical_values")


def command(
    experiments: options.Experiments = None,
    trials: options.Worth = None,
    grid: options.Grid = None,
    null_trials: Annotated[int, typer.Option(help="Pseudoexperiments of the null.")] = 100_000,
    cl: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LEVEL",
            help="A confidence level to draw, such as 0.95 or 3sigma. Repeatable. "
            "[default: 0.9, 0.95, 0.99]",
        ),
    ] = None,
    overlay: options.Overlays = None,
    physics: options.Physics = None,
    ranges: options.Ranges = None,
    gallium_model: options.GalliumModel = None,
    flux_model: options.FluxModel = None,
    other_settings: options.Settings = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit the data, and draw allowed regions by Feldman-Cousins trials and by Wilks' theorem.

    Run again, it resumes. With more trials, it extends the run.
    """
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    names, experiment = options.chosen_experiments(
        experiments, settings, physics=physics, ranges=ranges
    )
    # These come first, since the provenance needs the kernel.
    planes = options.plane_suffixes(Provenance.of(experiment))
    overlaid = options.overlaying(overlay, list(planes))
    levels = [options.parsed_level(each) for each in cl or []] or list(USUAL_LEVELS)
    provenance = fit_provenance(
        experiment, trials=trials, grid=grid, null_trials=null_trials, seed=seed, levels=levels
    )
    in_planes = [name + suffix for suffix in planes.values() for name in _IN_EACH_PLANE]
    files = [*in_planes, "null_distribution", *(f"spectra_{name}" for name in experiment.names)]

    with output_to(out, js.Fit.kind, names, provenance, overwrite, files) as output:
        result = output.result(
            "trials",
            lambda: js.fit(
                experiment,
                trials=trials,
                grid=grid,
                null_trials=null_trials,
                levels=levels,
                seed=seed,
                store=output.store,
                client=scheduler,
            ),
        )
        from jaxsterile import plots

        # The map of critical values is that of the plain grid, which reaches only so far.
        on_grid = result.feldman_cousins.trials.per_point
        mapped = [each for each in levels if trials_needed(each) <= on_grid] or [USUAL_LEVELS[0]]
        level = 0.95 if 0.95 in mapped else mapped[0]
        draw = partial(plots.regions, levels=levels)
        drawings: list[Drawing] = []
        for name in planes:
            regions = result.planes[name]
            drawings += [
                (overlaid, name, draw, regions),
                (overlaid, name, partial(draw, zoom=True), regions),
                (partial(plots.critical_values, level=level), regions),
            ]
        drawings += [
            (plots.null_distribution, result),
            *((plots.spectra_figure, experiment, result, name) for name in experiment.names),
        ]
        output.write(result, dict(zip(files, drawings, strict=True)))
