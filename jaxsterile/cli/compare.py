"""`jaxsterile compare`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import output_to
from jaxsterile.neural.comparison import comparison_provenance

_FIGURES = ("log_scores", "map_errors", "coverage")


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Folders from 'jaxsterile train'.")
    ],
    test_size: Annotated[int, typer.Option(help="Fresh pseudoexperiments to score on.")] = 2000,
    experiment: Annotated[
        list[str] | None,
        typer.Option(help="Where a .toml file has moved: each experiment. [default: as trained]"),
    ] = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score estimators against the exact posterior."""
    estimators = [js.Estimator.load(folder) for folder in folders]
    _, model = options.chosen_experiments(experiment, {}, estimators[0].provenance)
    prior = None
    for estimator in estimators:
        prior = estimator.check(model, prior)
    provenance = comparison_provenance(model, estimators, test_size, seed)
    methods = sorted({estimator.method for estimator in estimators})

    with output_to(
        out, js.Comparison.kind, methods, provenance, overwrite, _FIGURES, folders
    ) as output:
        result = output.result(
            "scores", lambda: js.compare(model, estimators, test_size=test_size, seed=seed)
        )
        from jaxsterile import plots

        output.write(result, {name: (getattr(plots, name), result) for name in _FIGURES})
