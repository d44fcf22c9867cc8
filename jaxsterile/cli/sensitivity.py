"""`jaxsterile sensitivity`."""

from functools import partial
from typing import Annotated

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Drawing, output_to
from jaxsterile.frequentist.exclusion import METHODS, sensitivity_provenance
from jaxsterile.frequentist.planes import chosen_plane


def command(
    experiments: options.Experiments = None,
    cl: Annotated[
        str, typer.Option(metavar="LEVEL", help="The confidence level, such as 0.9 or 2sigma.")
    ] = "0.95",
    trials: options.Worth = None,
    grid: options.Grid = None,
    plane: Annotated[
        str | None,
        typer.Option(help="ee, mumu, mue or a parameter. [default: the last channel measured]"),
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
    """Expected and observed limits, by Feldman-Cousins, by CLs and by raster scan."""
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    names, experiment = options.chosen_experiments(
        experiments, settings, physics=physics, ranges=ranges
    )
    channel = chosen_plane(experiment, plane).name
    overlaid = partial(options.overlaying(overlay, [channel]), channel)
    level = options.parsed_level(cl)
    provenance = sensitivity_provenance(
        experiment, level=level, trials=trials, grid=grid, plane=plane, seed=seed
    )

    with output_to(
        out, js.Sensitivity.kind, names, provenance, overwrite, [*METHODS, "limits", "contours.csv"]
    ) as output:
        result = output.result(
            "limits",
            lambda: js.sensitivity(
                experiment,
                level=level,
                trials=trials,
                grid=grid,
                plane=plane,
                seed=seed,
                store=output.store,
                client=scheduler,
            ),
        )
        from jaxsterile import plots

        figures: dict[str, Drawing] = {
            name: (overlaid, partial(plots.sensitivity, method=name), result)
            for name in result.methods
        }
        figures["limits"] = (overlaid, plots.limits, result)
        output.write(result, figures, {"contours.csv": result.save_contours})
