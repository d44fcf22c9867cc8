"""`jaxsterile train`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Output
from jaxsterile.neural.estimator import SUMMARIES
from jaxsterile.neural.identity import provenance_of
from jaxsterile.neural.methods import METHODS
from jaxsterile.neural.training import training_settings


def command(
    experiments: options.Experiments = None,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")] = "npe",
    prior: options.Prior = None,
    summary: Annotated[
        str, typer.Option(help=f"What the network sees: {', '.join(SUMMARIES)}.")
    ] = "matched_filter",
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
    gallium_model: options.GalliumModel = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a neural posterior estimator. If it is interrupted, the same command resumes it."""
    file = None if simulations is None else js.Simulations.load(simulations.expanduser())
    names, experiment = options.chosen_experiments(
        experiments, gallium_model, file.provenance if file else None
    )
    choices: dict[str, Any] = {
        "prior": file.identity.own_prior(prior, str(file.path))
        if file
        else prior or options.DEFAULT_PRIOR,
        "summary": summary,
        "simulations": file,
        "epochs": epochs,
        "rounds": rounds,
        "width": width,
        "seed": seed,
    }
    provenance = provenance_of(experiment, **training_settings(experiment, method, **choices))
    output = Output.prepare(
        out, js.Estimator.kind, names, provenance, ["loss"], overwrite, inputs=[simulations]
    )
    # Named after the run, so that no other run's is resumed or replaced.
    checkpoint = output.folder / f"checkpoint-{output.identity[:6]}.h5"

    if result := output.earlier_result():
        print(f"Reusing the estimator in {output.folder}", file=sys.stderr)
    else:
        doing = f"Resuming from {checkpoint}" if checkpoint.exists() else "Compiling the network"
        print(doing, file=sys.stderr)
        result = js.train(experiment, method, checkpoint=checkpoint, **choices)
    print(result, flush=True)
    plots: Any = js.plots
    output.write(result, result.summary(), (plots.loss_curves(each).figure for each in [result]))
    checkpoint.unlink(missing_ok=True)
    print(f"\nWrote summary.json, result.h5 and the loss curves to {output.folder}")
    print(f"To see how near it is to the exact posterior, run: jaxsterile compare {output.folder}")
