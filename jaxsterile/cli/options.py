"""The arguments that every analysis takes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxsterile.bayesian.priors import NAMED_PRIORS
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment, load
from jaxsterile.experiments.limits import LIMIT_NAMES, load_limit
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.experiments.registry import check_settings_apply, known_settings
from jaxsterile.physics import CHANNELS
from jaxsterile.physics.registry import built_in_models, chosen_physics
from jaxsterile.runs.checks import checked_level

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_PRIOR = "log_uniform"

Experiments = Annotated[
    list[str] | None,
    typer.Argument(help="Names from 'jaxsterile experiments', or .toml files. [default: builtin]"),
]
_BY_SPEED = "[default: by how fast the experiments are to fit]"
Grid = Annotated[
    int | None,
    typer.Option(help=f"Points each way of the grid of plain trials, a cross-check. {_BY_SPEED}"),
]
Worth = Annotated[
    int | None,
    typer.Option(help=f"Plain trials that each critical value on a contour is worth. {_BY_SPEED}"),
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


def _setting_option(name: str, title: str) -> typer.models.OptionInfo:
    setting = known_settings()[name]
    return typer.Option(help=f"{title}: {setting.allowed}. [default: {setting.default}]")


GalliumModel = Annotated[str | None, _setting_option("gallium_model", "Gallium cross section")]
FluxModel = Annotated[str | None, _setting_option("flux_model", "Flux of the reactor rates")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="A setting from 'jaxsterile experiments', such as solar_bound=weaker. Repeatable.",
    ),
]
Physics = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL",
        help=f"The model: {', '.join(built_in_models())}, or a .py file that defines PHYSICS. "
        "[default: 3+1]",
    ),
]
Ranges = Annotated[
    list[str] | None,
    typer.Option(
        "--range",
        metavar="NAME=LOW:HIGH",
        help="A parameter's range, such as dm2=0.1:10, or its fixed value: dm2=1.3. Repeatable.",
    ),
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


def parsed_level(text: str) -> float:
    """A confidence level, written as a fraction or in standard deviations."""
    try:
        level: float | str = float(text)
    except ValueError:
        level = text
    return checked_level(level)


def chosen_settings(
    gallium_model: str | None, flux_model: str | None, others: list[str] | None
) -> dict[str, str]:
    """The arguments of `load` that were given."""
    named = {"gallium_model": gallium_model, "flux_model": flux_model}
    settings = {name: value for name, value in named.items() if value is not None}
    for option in others or []:
        name, _, value = (part.strip() for part in option.partition("="))
        name = name.lower().replace("-", "_")
        if not (name and value):
            raise InputError(f"--set takes NAME=VALUE, not {option!r}")
        if name in settings:
            raise InputError(f"{name} is given twice")
        settings[name] = value
    return settings


def chosen_experiments(
    names: list[str] | None,
    settings: Mapping[str, str],
    stored: Provenance | None = None,
    *,
    physics: str | None = None,
    ranges: list[str] | None = None,
) -> tuple[list[str], Experiment]:
    """The experiments that were named, or else those of a stored result, or else the default."""
    sources = stored.sources if stored else ()
    if any(source.origin == "the user's simulator" for source in sources):
        raise InputError(f"{sources[0].name!r} is a simulator of your own: use it from Python")
    from_arrays = [
        source.name
        for source in sources
        if source.origin in ("the user's", "planned") and not source.file
    ]
    if from_arrays and not names:
        raise InputError(f"{from_arrays[0]!r} was made from arrays: use it from Python")
    names = names or [source.file or source.name for source in sources] or ["builtin"]
    if stored and not physics and stored.space.physics != "3+1":
        physics = stored.space.file or stored.space.physics
    chosen = {**(stored.space.chosen if stored else {}), **parsed_ranges(ranges)}
    recorded = {name: each.recorded_in(sources) for name, each in known_settings().items()}
    experiment = load(*names, **{**{k: v for k, v in recorded.items() if v}, **settings})
    check_settings_apply(settings, experiment.names)
    return names, modelled(experiment, physics, chosen)


def modelled(
    experiment: Experiment, physics: str | None, ranges: Mapping[str, Sequence[float]]
) -> Experiment:
    """The experiment under any other model, and within any ranges."""
    model = chosen_physics(physics) if physics else experiment.physics
    if not physics and not ranges:
        return experiment
    # The ranges come first, since a model's average may settle only within them.
    model = model.within(**{name: tuple(ends) for name, ends in ranges.items()})
    found = experiment.under(model)
    found.space.check_stays_within([each for each in model.ranges if each.name in ranges])
    return found


def parsed_ranges(options: list[str] | None) -> dict[str, list[float]]:
    """Each `--range`, as the ends of its parameter."""
    ranges: dict[str, list[float]] = {}
    for option in options or []:
        name, _, text = (part.strip() for part in option.partition("="))
        try:
            ends = list(map(float, text.split(":")))
        except ValueError:
            ends = []
        if len(ends) not in (1, 2):
            raise InputError(f"--range takes NAME=LOW:HIGH or NAME=VALUE, not {option!r}")
        if name in ranges:
            raise InputError(f"--range gives {name} twice")
        ranges[name] = [ends[0], ends[-1]]
    return ranges


def overlaying(limits: list[str] | None, channels: Sequence[str]) -> Callable[..., "Axes"]:
    """A function that calls a plot and draws these limits over it, if it is of the plane `ee`.

    The limits are checked now, against the `channels` of the planes to be drawn.
    """
    if limits and "ee" not in channels:
        raise InputError("the overlays are limits on electron disappearance, which this is not")
    for limit in limits or []:
        load_limit(limit)

    def overlaid(channel: str, plot: Callable[..., "Axes"], *arguments: object) -> "Axes":
        from jaxsterile import plots

        ax = plot(*arguments)
        if channel == "ee":
            for limit in limits or []:
                plots.overlay_limit(limit, ax)
        return ax

    return overlaid


def plane_suffixes(provenance: Provenance) -> dict[str, str]:
    """For each plane of a result, what ends the names of its figures."""
    names = provenance.space.plane_names
    if len(names) == 1:
        return {names[0]: ""}
    return {name: f"_{name}" for name in dict.fromkeys([*CHANNELS, *names]) if name in names}
