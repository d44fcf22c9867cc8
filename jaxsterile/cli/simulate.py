"""`jaxsterile simulate`."""

import sys
from typing import Annotated

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Output
from jaxsterile.neural.identity import provenance_of
from jaxsterile.neural.simulations import simulation_settings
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
    gallium_model: options.GalliumModel = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write parameters and pseudoexperiments to an HDF5 file, for training."""
    prior = prior or options.DEFAULT_PRIOR
    settings = simulation_settings(count=count, prior=prior, grid=grid, seed=seed)
    names, experiment = options.chosen_experiments(experiments, gallium_model)
    provenance = provenance_of(experiment, **settings)
    output = Output.prepare(out, js.Simulations.kind, names, provenance, [], overwrite)

    if result := output.earlier_result():
        print(f"Reusing the simulations in {output.folder}", file=sys.stderr)
    else:
        path = output.folder / RESULT_FILE
        result = js.simulate(experiment, path, count, prior=prior, grid=grid, seed=seed)
    print(result, flush=True)
    output.write(result, result.summary(), [])
    print(f"\nWrote summary.json and result.h5 to {output.folder}")
