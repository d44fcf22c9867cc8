"""The plane of amplitude and mass splitting, and what every figure of a result shows."""

import textwrap

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import ScaledTranslation

from jaxsterile.experiments.limits import load_limit
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.physics import THREE_PLUS_ONE, Plane, Space
from jaxsterile.runs.checks import checked_level, level_in_words

_LIMIT_STYLES = {
    "katrin": ("#009e73", "-"),
    "katrin_2022": ("#009e73", ":"),
    "solar": ("#cc79a7", "-."),
}
_CHARACTERS_PER_INCH = 19
_BAND = 0.05


def axes_or_new(ax: Axes | None, height_inches: float = 6.4) -> Axes:
    """`ax`, or the axes of a new figure."""
    return plt.subplots(figsize=(6.4, height_inches), layout="constrained")[1] if ax is None else ax


def percent(level: float | str) -> str:
    """A level as a label."""
    return level_in_words(checked_level(level)).replace(" sigma", "\N{GREEK SMALL LETTER SIGMA}")


def set_up_plane(ax: Axes, space: Space, plane: Plane) -> None:
    """Axes over a plane's ranges, but not over amplitudes that experiments cannot see."""
    axis = space.axis(plane)
    left, right = (float(plane.amplitude_of(end)) for end in (axis.low, axis.high))
    if plane.channel and axis.lowest == 0:
        left = max(left, (1e-4 if plane.channel == "mue" else 1e-3) * right)
    ax.set(xscale="log" if axis.is_log else "linear", yscale="log")
    ax.set(xlim=drawn_edges(np.array([left, right])), ylim=drawn_edges(space.dm2.steps(2)))
    ax.set(xlabel=space.label(plane.amplitude_name), ylabel=space.dm2.label)
    ax.tick_params(which="both", direction="in", top=True, right=True)
    if not space.dm2.is_free:
        ax.set_yticks([space.dm2.low], [f"{space.dm2.low:g}" if "dm2" in space.chosen else "any"])
        ax.set_yticks([], minor=True)
    else:
        label_plainly(ax.yaxis)


def drawn_edges(nodes: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
    """An axis as it is drawn. One fixed value becomes a narrow band."""
    if nodes[0] != nodes[-1]:
        return nodes
    return nodes[0] + _BAND * (abs(nodes[0]) or 1) * np.array([-1, 1])


def drawn_grid(
    amplitude: Float[np.ndarray, " amplitudes"],
    dm2: Float[np.ndarray, " dm2"],
    values: Float[np.ndarray, "dm2 amplitudes"],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `contour` takes, whether an axis is fixed or not."""
    across, up = drawn_edges(amplitude), drawn_edges(dm2)
    return across, up, np.broadcast_to(values, (len(up), len(across)))


def say_what_is_profiled(ax: Axes, space: Space, plane: Plane, verb: str = "Profiled") -> None:
    """Name in a corner the parameters that a plane leaves free."""
    if words := space.profile_in_words(plane):
        box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1.5}
        text = f"{verb}: {', '.join(words)}"
        ax.text(0.03, 0.03, text, transform=ax.transAxes, fontsize=8, bbox=box, parse_math=False)


def widen_to(
    ax: Axes,
    amplitude: Float[np.ndarray, " amplitudes"],
    inside: Bool[np.ndarray, "dm2 amplitudes"],
) -> None:
    """Extend the plane to smaller amplitudes, if a region's upper edge is near its own."""
    edges = np.where(inside, amplitude, 0).max(axis=1)
    if (
        len(edges := edges[edges > 0])
        and (lowest := np.quantile(edges, 0.1) / 3) < ax.get_xlim()[0]
    ):
        ax.set_xlim(left=max(lowest, amplitude[0]))


def zoom_to(
    ax: Axes,
    amplitude: Float[np.ndarray, " amplitudes"],
    dm2: Float[np.ndarray, " dm2"],
    inside: Bool[np.ndarray, "dm2 amplitudes"],
) -> None:
    """Narrow the plane to a region, with some room around it."""
    for axis, set_limits, values in (
        (ax.xaxis, ax.set_xlim, amplitude[inside.any(axis=0)]),
        (ax.yaxis, ax.set_ylim, dm2[inside.any(axis=1)]),
    ):
        scale = axis.get_transform()
        low, high = scale.transform(values[[0, -1]])
        first, last = scale.transform(axis.get_view_interval())
        room = max(0.15 * (high - low), 1e-4 * (last - first))
        set_limits(*scale.inverted().transform(np.clip([low - room, high + room], first, last)))
        label_plainly(axis)


def label_plainly(axis: Axis) -> None:
    """Put plain numbers on a logarithmic axis that spans under two decades."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high / low < 100:
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5) if high / low > 5 else "all"))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())


def name_experiments(ax: Axes, provenance: Provenance, *, label_inches: float = 0) -> None:
    """Title the axes with the experiments and their origins, less the room that labels take."""
    names = ", ".join(f"{source.title} ({source.description})" for source in provenance.sources)
    text = names if provenance.is_published_data else f"User-supplied data in the model of {names}"
    text = "; ".join([text, *provenance.space.in_words])
    characters = round((_width_inches(ax) - label_inches) * _CHARACTERS_PER_INCH)
    wrapped = textwrap.fill(text, max(characters, 20))
    ax.set_title(wrapped, loc="left", fontsize=7.5, parse_math=False)


def add_legend(ax: Axes, title: str | None = None) -> None:
    """List everything labelled so far. It goes under the axes, where it can hide no region."""
    under = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    legend = ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=under,
        ncols=3 if _width_inches(ax) > 4 else 1,
        title=title,
        title_fontsize=8,
        fontsize=8,
        frameon=False,
        columnspacing=1.2,
    )
    for text in legend.get_texts():  # A label may hold a user's name for a prior.
        text.set_parse_math(False)


def _width_inches(ax: Axes) -> float:
    return ax.bbox.width / ax.figure.dpi


def overlay_limit(name: str, ax: Axes | None = None) -> Axes:
    """Draw a published limit on electron disappearance. It excludes what lies to its right.

    Args:
        name: `"katrin"`, `"katrin_2022"` or `"solar"`.
        ax: the axes of a plane `ee`. Default: new ones.

    >>> js.plots.overlay_limit("katrin", js.plots.regions(fit))  # doctest: +SKIP
    """
    limit = load_limit(name)
    if ax is None:
        space = Space.of(THREE_PLUS_ONE, {"dm2", "ue4"}, ["ee"])
        set_up_plane(ax := axes_or_new(None), space, Plane("ee"))
    colour, style = _LIMIT_STYLES[name.lower()]
    ax.plot(limit.sin2_2theta_ee, limit.dm2, style, color=colour, linewidth=1.4, label=limit.label)
    add_legend(ax)
    return ax
