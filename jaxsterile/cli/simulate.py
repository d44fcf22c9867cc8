"""`jaxsterile simulate`."""

from typing import Annotated, Any

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import output_to
from jaxsterile.neural.simulations import simulation_provenance
from jaxsterile.runs.results import RESULT_FILE


def command(
    experiments: options.Experiments = None,
    count: Annotated[int, typer.Option("-n", "--count", help="Simulations in all.")] = 2_500_000,
    grid: Annotated[
        int | None,
        typer.Option(
            help="Share them among this many points each way. [default: draw from the prior]"
        ),
    ] = None,
    prior: options.Prior = None,
    physics: options.Physics = None,
    ranges: options.Ranges = None,
    gallium_model: options.GalliumModel = None,
    flux_model: options.FluxModel = None,
    other_settings: options.Settings = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write parameters and pseudoexperiments to an HDF5 file, for training. It resumes."""
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    names, experiment = options.chosen_experiments(
        experiments, settings, physics=physics, ranges=ranges
    )
    choices: dict[str, Any] = {
        "count": count,
        "prior": prior or options.DEFAULT_PRIOR,
        "grid": grid,
        "seed": seed,
    }
    provenance = simulation_provenance(experiment, **choices)

    with output_to(out, js.Simulations.kind, names, provenance, overwrite) as output:
        path = output.folder / RESULT_FILE
        output.write(
            output.result(
                "simulations",
                lambda: js.simulate(experiment, path, **choices, overwrite=overwrite),
            ),
            {},
        )
