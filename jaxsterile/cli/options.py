"""The arguments that every analysis takes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsterile as js
from jaxsterile.bayesian.priors import NAMED_PRIORS
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment, load
from jaxsterile.experiments.gallium import DEFAULT_MODEL, MODELS, model_of
from jaxsterile.experiments.limits import LIMIT_NAMES, load_limit
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.oscillation import CHANNELS, Channel

DEFAULT_PRIOR = "log_uniform"

Experiments = Annotated[
    list[str] | None,
    typer.Argument(help="Names from 'jaxsterile experiments', or .toml files. [default: builtin]"),
]
_BY_SPEED = "[default: by how fast the experiments are to fit]"
Grid = Annotated[
    int | None, typer.Option(help=f"Grid points along dm2, and along the mixing. {_BY_SPEED}")
]
GridTrials = Annotated[
    int | None, typer.Option(help=f"Pseudoexperiments at each grid point. {_BY_SPEED}")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler to run the trials. [default: run here]"),
]
Seed = Annotated[int, typer.Option(help="Seed of the random numbers.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write. [default: a folder of its own in results/]"),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace any result in the folder.")]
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
    if not names and (
        made := [s.name for s in sources if s.origin in ("the user's", "planned") and not s.file]
    ):
        raise InputError(f"{made[0]!r} was made from arrays: use it from Python")
    names = names or [source.file or source.name for source in sources] or ["builtin"]
    return names, load(*names, gallium_model=gallium_model or model_of(sources))


def overlaying(limits: list[str] | None, channels: Sequence[str]) -> Callable[..., Any]:
    """A function that calls a plot and draws these limits over it, if it is of the plane `ee`.

    The limits are checked now, against the `channels` of the planes to be drawn.
    """
    if limits and "ee" not in channels:
        raise InputError("the overlays are limits on electron disappearance, which this is not")
    for limit in limits or []:
        load_limit(limit)

    def overlaid(channel: str, plot: Callable[..., Any], *arguments: Any) -> Any:
        ax, plots = plot(*arguments), js.plots
        for limit in limits if limits and channel == "ee" else []:
            plots.overlay_limit(limit, ax)
        return ax

    return overlaid


def plane_suffixes(provenance: Provenance) -> dict[Channel, str]:
    """For each plane of a result, what ends the names of its figures."""
    if len(provenance.channels) == 1:
        return {provenance.channels[0]: ""}
    return {channel: f"_{channel}" for channel in CHANNELS}
