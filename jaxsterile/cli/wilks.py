"""`jaxsterile wilks`."""

from typing import Annotated

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Drawing, output_to
from jaxsterile.experiments.toys import TOYS
from jaxsterile.frequentist.wilks_study import wilks_provenance


def command(
    experiments: options.Experiments = None,
    toy: Annotated[
        str | None, typer.Option(help=f"A toy in place of experiments: {', '.join(TOYS)}.")
    ] = None,
    bins: Annotated[
        int | None, typer.Option(help="Bins in each of a toy's data sets. [default: 20]")
    ] = None,
    trials: Annotated[int, typer.Option(help="Pseudoexperiments of the null.")] = 100_000,
    grid: Annotated[int, typer.Option(help="Grid points each way, for one channel.")] = 25,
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
    """Compare the distribution of delta chi2 in trials with what Wilks' theorem says."""
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    if toy is None:
        if bins is not None:
            raise js.InputError("--bins is for a toy: add --toy")
        names, experiment = options.chosen_experiments(
            experiments, settings, physics=physics, ranges=ranges
        )
    elif experiments or settings:
        raise js.InputError("name either experiments or a --toy, not both")
    else:
        names = [toy]
        experiment = js.toy(toy, 20 if bins is None else bins)
        experiment = options.modelled(experiment, physics, options.parsed_ranges(ranges))
    provenance = wilks_provenance(experiment, trials=trials, grid=grid, seed=seed)

    with output_to(
        out, js.WilksStudy.kind, names, provenance, overwrite, ["distribution_*", "coverage"]
    ) as output:
        result = output.result(
            "trials",
            lambda: js.wilks(
                experiment,
                trials=trials,
                grid=grid,
                seed=seed,
                store=output.store,
                client=scheduler,
            ),
        )
        from jaxsterile import plots

        figures: dict[str, Drawing] = {
            f"distribution_{each.name}": (plots.distribution, result, each.name)
            for each in result.distributions
        }
        if result.across_plane is not None:
            figures["coverage"] = (plots.wilks_coverage, result)
        output.write(result, figures)
