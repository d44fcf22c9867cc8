"""`jaxsterile compare`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Output
from jaxsterile.neural.comparison import comparison_provenance

_FIGURES = ("log_scores", "map_errors", "coverage")


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Folders from 'jaxsterile train'.")
    ],
    test_size: Annotated[int, typer.Option(help="Fresh pseudoexperiments to score on.")] = 2000,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score estimators against the exact posterior."""
    estimators = [js.Estimator.load(folder.expanduser()) for folder in folders]
    _, experiment = options.chosen_experiments(None, None, estimators[0].provenance)
    prior = None
    for estimator in estimators:
        prior = estimator.check(experiment, prior)
    provenance = comparison_provenance(experiment, estimators, test_size, seed)
    methods = sorted({estimator.method for estimator in estimators})
    output = Output.prepare(
        out, js.Comparison.kind, methods, provenance, _FIGURES, overwrite, inputs=folders
    )

    if result := output.earlier_result():
        print(f"Reusing the scores in {output.folder}", file=sys.stderr)
    else:
        print("Compiling the exact posterior and NUTS", file=sys.stderr)
        result = js.compare(experiment, estimators, test_size=test_size, seed=seed)
    print(result, flush=True)
    plots: Any = js.plots
    figures = (getattr(plots, name)(result).figure for name in _FIGURES)
    output.write(result, result.summary(), figures)
    print(f"\nWrote summary.json, result.h5 and figures to {output.folder}")
