"""The arguments that every analysis takes."""

from pathlib import Path
from typing import Annotated

import typer

from jaxsterile.bayesian.priors import NAMED_PRIORS
from jaxsterile.experiments.gallium import MODELS
from jaxsterile.experiments.limits import LIMIT_NAMES

DEFAULT_EXPERIMENTS = ["builtin"]

Experiments = Annotated[
    list[str] | None,
    typer.Argument(
        help="Experiments or groups; 'jaxsterile experiments' lists them. [default: builtin]"
    ),
]
Seed = Annotated[int, typer.Option(help="Seed of the random numbers.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write. [default: a folder of its own in results/]"),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Compute afresh, and replace any result in the folder.")
]
GalliumModel = Annotated[str, typer.Option(help=f"Gallium cross section: {', '.join(MODELS)}.")]
Prior = Annotated[str, typer.Option(help=f"The prior: {', '.join(NAMED_PRIORS)}.")]
Overlays = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LIMIT",
        help=f"A limit to draw over the regions: {', '.join(LIMIT_NAMES)}. Repeatable.",
    ),
]
