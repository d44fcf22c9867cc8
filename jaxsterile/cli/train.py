"""`jaxsterile train`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import output_to
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.neural.examples import SUMMARIES
from jaxsterile.neural.methods import METHODS
from jaxsterile.neural.training import training_settings
from jaxsterile.runs.seals import DamagedFileError


def command(
    experiments: options.Experiments = None,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")] = "npe",
    prior: options.Prior = None,
    summary: Annotated[
        str | None,
        typer.Option(
            help=f"What the network sees: {', '.join(SUMMARIES)}. "
            "[default: the matched filter, where it applies]"
        ),
    ] = None,
    simulations: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="From 'jaxsterile simulate'. [default: simulate as it goes]"
        ),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="Of 16,384 simulations each. [default: the method's own]")
    ] = None,
    rounds: Annotated[int, typer.Option(help="SNPE-C rounds on the published data, for npe.")] = 0,
    width: Annotated[int, typer.Option(help="Units in a hidden layer.")] = 128,
    physics: options.Physics = None,
    ranges: options.Ranges = None,
    gallium_model: options.GalliumModel = None,
    flux_model: options.FluxModel = None,
    other_settings: options.Settings = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a neural posterior estimator. If it is interrupted, the same command resumes it."""
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    file = None if simulations is None else js.Simulations.load(simulations)
    names, experiment = options.chosen_experiments(
        experiments,
        settings,
        file.provenance if file else None,
        physics=physics,
        ranges=ranges,
    )
    choices: dict[str, Any] = {
        "prior": file.identity.checked(experiment, prior, str(file.path))
        if file
        else prior or options.DEFAULT_PRIOR,
        "summary": summary,
        "simulations": file,
        "epochs": epochs,
        "rounds": rounds,
        "width": width,
        "seed": seed,
    }
    provenance = Provenance.of(experiment, **training_settings(experiment, method, **choices))

    with output_to(
        out, js.Estimator.kind, names, provenance, overwrite, ["loss"], [simulations]
    ) as output:
        # Named after the run, so that no other run's is resumed or replaced.
        checkpoint = output.folder / f"checkpoint-{output.identity[:6]}.h5"
        if overwrite and checkpoint.exists():
            _remove_if_damaged(checkpoint)
        if checkpoint.exists():
            print(f"Resuming from {checkpoint}", file=sys.stderr)
        result = output.result(
            "estimator", lambda: js.train(experiment, method, checkpoint=checkpoint, **choices)
        )
        output.write(result, {"loss": (js.plots.loss_curves, result)})
        checkpoint.unlink(missing_ok=True)
    print(f"To see how near it is to the exact posterior, run: jaxsterile compare {output.folder}")


def _remove_if_damaged(checkpoint: Path) -> None:
    """A whole one is of this very run, whose training would come out the same."""
    try:
        js.load_result(checkpoint)
    except DamagedFileError:
        checkpoint.unlink()
