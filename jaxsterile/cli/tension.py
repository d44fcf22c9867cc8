"""`jaxsterile tension`."""

from typing import Annotated

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Drawing, output_to
from jaxsterile.experiments.registry import check_settings_apply
from jaxsterile.frequentist.parameter_goodness import tension_provenance

_SIDE = "An experiment or a group. Join several with +."


def command(
    first: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    second: Annotated[str, typer.Argument(metavar="B", help=_SIDE)],
    trials: Annotated[int, typer.Option(help="Pseudoexperiments at the joint best fit.")] = 100_000,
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
    """Test whether two experiments agree, by the parameter goodness of fit."""
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    ends = options.parsed_ranges(ranges)
    left, right = (
        options.modelled(js.load(side, **settings), physics, ends) for side in (first, second)
    )
    check_settings_apply(settings, [*left.names, *right.names])
    provenance = tension_provenance(left, right, trials=trials, seed=seed)

    with output_to(
        out, js.Tension.kind, [first, second], provenance, overwrite, ["regions", "distribution"]
    ) as output:
        result = output.result(
            "trials",
            lambda: js.tension(
                left, right, trials=trials, seed=seed, store=output.store, client=scheduler
            ),
        )
        from jaxsterile import plots

        figures: dict[str, Drawing] = {}
        if result.regions:
            figures["regions"] = (plots.tension_regions, result)
        figures["distribution"] = (plots.tension_distribution, result)
        output.write(result, figures)
