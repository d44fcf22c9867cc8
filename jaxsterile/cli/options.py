"""The arguments that every analysis takes."""

from pathlib import Path
from typing import Annotated

import typer

from jaxsterile.bayesian.priors import NAMED_PRIORS
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment, load
from jaxsterile.experiments.gallium import DEFAULT_MODEL, MODELS, model_of
from jaxsterile.experiments.limits import LIMIT_NAMES
from jaxsterile.experiments.provenance import Provenance

DEFAULT_PRIOR = "log_uniform"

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
GalliumModel = Annotated[
    str | None,
    typer.Option(help=f"Gallium cross section: {', '.join(MODELS)}. [default: {DEFAULT_MODEL}]"),
]
Prior = Annotated[
    str | None,
    typer.Option(help=f"The prior: {', '.join(NAMED_PRIORS)}. [default: {DEFAULT_PRIOR}]"),
]
Overlays = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LIMIT",
        help=f"A limit to draw over the regions: {', '.join(LIMIT_NAMES)}. Repeatable.",
    ),
]


def chosen_experiments(
    names: list[str] | None, gallium_model: str | None, stored: Provenance | None = None
) -> tuple[list[str], Experiment]:
    """The experiments that were named, or else those of a stored result, or else the default."""
    sources = stored.sources if stored else ()
    if any(source.origin == "the user's simulator" for source in sources):
        raise InputError(f"{sources[0].name!r} is a simulator of your own: use it from Python")
    names = names or [source.name for source in sources] or ["builtin"]
    return names, load(*names, gallium_model=gallium_model or model_of(sources))
