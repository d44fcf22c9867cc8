"""Laying out a `NetScan`: knots and nodes that follow the signal, and templates that span it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import qmc

from jaxsterile.kernel.chart import Chart
from jaxsterile.kernel.search.net import KNOTS_A_STEP, NetScan
from jaxsterile.kernel.search.nodes import node_density, scan_nodes
from jaxsterile.kernel.search.sampler import CHUNK, STRONG_SIGMAS, Sampler, joined, separation_chi2
from jaxsterile.kernel.terms.term import Rough, Term
from jaxsterile.numerics.linalg import leading_directions
from jaxsterile.numerics.minima import FAR
from jaxsterile.physics import Point
from jaxsterile.physics.points import MAXIMAL_MIXING, MIXINGS
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.workers import in_threads

_MESH_SIGMAS = 0.55  # No weak signal is further than this from a knot of the net.
_WIDENING_SIGMAS = 3.0  # Beyond this strength, the mesh grows with the signal.
_FAINT_CHI2 = 0.05
_FAINTEST_LOADING = 0.1  # In chi2 for each standard deviation of the data.
_MOST_DOUBT_CHI2, _HALF_DOUBTED_CHI2 = 3.0, 5.0  # Of one term: in all, and the signal for half.
_MOST_KNOTS, _MOST_TEMPLATES = 256, 8
_CHOICES = {0: 1, 1: 256, 2: 48**2}  # Places for knots, by the number of other coordinates.
_MOST_CHOICES = 4096
_VIEWS, _COMPONENTS = 9, 3  # Nodes at which knots are compared, and directions for each channel.
_PROBE_STEPS, _PROBING_KNOTS = 4096, 4
_KNEE_STEPS = 25
_SMALLEST_KNEE, _LARGEST_KNEE = 1e-6, 0.2  # As shares of a range.
_VALUES_AT_A_TIME = 2**21

Others = Float[np.ndarray, "places dimensions-1"]


def fitted_chart(sampler: Sampler) -> Chart:
    """A chart that turns logarithmic where each parameter starts to show, at one sigma."""
    space, knees = sampler.space, []
    strongest = {
        each.name: min(each.high, MAXIMAL_MIXING) if each.name in MIXINGS else each.steps(3)[1]
        for each in space.free
    }
    for each in space.free:
        if each.lowest != 0 or not each.is_log:
            knees.append(0.0)
            continue
        values = each.high * np.geomspace(_SMALLEST_KNEE, _LARGEST_KNEE, _KNEE_STEPS)
        place = strongest | {"dm2": space.dm2.steps(_VIEWS)[:, None]}
        on, off = (space.point_with(**place | {each.name: v}) for v in (values, 0 * values))
        chi2 = separation_chi2(sampler(on), sampler(off)).reshape(-1, _KNEE_STEPS).max(axis=0)
        knees.append(float(values[max(int(np.sum(chi2 < 1)) - 1, 0)]))
    return Chart(space, tuple(knees))


def net_scan(sampler: Sampler, chart: Chart, resolved_sigmas: float) -> NetScan:
    """The scan of a sampler's terms. Its nodes resolve signals up to that strength."""
    low, high = chart.bounds[:, 0]
    choices = _choices(chart)
    signals = _signals(sampler, _points(chart, np.linspace(low, high, _VIEWS), choices))
    branches = _branches(chart, choices)
    knots = choices[_knots(signals, branches)]

    sigmas = _WIDENING_SIGMAS * np.sinh(np.linalg.norm(signals, axis=-1) / _WIDENING_SIGMAS)
    is_resolved = sigmas.max(axis=0) <= max(resolved_sigmas, sigmas.max(axis=0).min())
    strong = _farthest_first(signals, is_resolved, _PROBING_KNOTS)
    nodes = _nodes(sampler, chart, choices[np.unique(strong)])

    every_knot = knots.reshape(len(knots) * knots.shape[1], -1)
    rank = sampler(chart.space.null).slopes.size
    points_at_a_time = min(_VALUES_AT_A_TIME // max(rank, 1), CHUNK)
    size = max(points_at_a_time // len(every_knot), 1)

    def spans_from(start: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        found = sampler.of_each(_points(chart, nodes[start : start + size], every_knot))
        by_node = zip(*joined(found), _doubts_chi2(sampler.terms, found), strict=True)
        return [(*_spanned(Rough(*rough)), doubts) for *rough, doubts in by_node]

    spans = []
    is_long = len(nodes) * len(every_knot) * rank > 10**7
    with progress_bar("Tabulating the search", len(nodes), show=is_long) as advance:
        for some in in_threads(spans_from, range(0, len(nodes), size)):
            spans += some
            advance(len(some))
    templates, loadings, doubts = map(np.array, zip(*spans, strict=True))
    used = np.union1d(0, np.flatnonzero(templates.any(axis=(0, 2))))
    templates, loadings = templates[:, used], loadings[..., np.append(used, -1)]

    def by_branch(table: np.ndarray) -> np.ndarray:
        return table.reshape(len(nodes), *knots.shape[:2], *table.shape[2:]).swapaxes(0, 1)

    doubts_chi2 = by_branch(doubts) if doubts.any() else None
    return NetScan(nodes, templates.transpose(1, 2, 0), knots, by_branch(loadings), doubts_chi2)


def _doubts_chi2(
    terms: Sequence[Term], roughs: Sequence[Rough]
) -> Float[np.ndarray, "nodes knots"]:
    """Where errors follow the mean, data with a low normalisation see a signal as weaker."""
    doubts = np.zeros_like(roughs[0].constant)
    for term, rough in zip(terms, roughs, strict=True):
        if term.has_varying_covariance:
            signal_chi2 = np.sum(np.square(rough.slopes / 2), axis=-1)
            doubts += _MOST_DOUBT_CHI2 * signal_chi2 / (signal_chi2 + _HALF_DOUBTED_CHI2)
    return doubts


def _points(chart: Chart, first: Float[np.ndarray, " nodes"], others: Others) -> Point:
    """Every pair of a first coordinate and some others."""
    at = np.broadcast_arrays(first[:, None], *others.T, np.zeros(len(others)))[:-1]
    return chart.point(np.array(at))


def _choices(chart: Chart) -> Others:
    """Places all over the other coordinates, with their edges."""
    low, high = chart.bounds[:, 1:]
    if len(low) in _CHOICES:
        steps = round(_CHOICES[len(low)] ** (1 / max(len(low), 1)))
        unit = np.array(list(np.ndindex(*[steps] * len(low))), float) / max(steps - 1, 1)
    else:
        unit = np.clip(1.2 * qmc.Sobol(len(low), seed=0).random(_MOST_CHOICES) - 0.1, 0, 1)
    return low + unit * (high - low)


def _signals(sampler: Sampler, points: Point) -> Float[np.ndarray, "views places components"]:
    """The signal in a few directions for each channel, shrunk to its logarithm if strong."""
    by_channel: dict[tuple[str, ...], list[Rough]] = {}
    for term, rough in zip(sampler.terms, sampler.of_each(points), strict=True):
        by_channel.setdefault(term.channels, []).append(rough)
    found = []
    for rough in map(joined, by_channel.values()):
        vectors = np.asarray(rough.slopes, float) / -2
        # The deviance of few counts grows faster than its slopes, and a map has no slopes.
        beyond = np.maximum(abs(rough.constant) - np.sum(vectors**2, axis=-1), 0)
        vectors = np.concatenate([vectors, np.sqrt(beyond)[..., None]], axis=-1)
        sigmas = np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30
        vectors *= _WIDENING_SIGMAS * np.arcsinh(sigmas / _WIDENING_SIGMAS) / sigmas
        found.append([view @ leading_directions(view, _COMPONENTS) for view in vectors])
    return np.concatenate(found, axis=-1)


def _branches(chart: Chart, choices: Others) -> Bool[np.ndarray, "branches places"]:
    """Small mixings, and each large one: they can have the same amplitudes of disappearance."""
    point = _points(chart, chart.bounds[:1, 0], choices).reshape(-1)
    others = list(chart.coordinates)[1:]
    mixings = [np.asarray(point[name]) for name in MIXINGS if name in others]
    large = [each > MAXIMAL_MIXING * (1 + 1e-6) for each in mixings]
    small = ~np.any([np.zeros(len(choices), bool), *large], axis=0)
    return np.array([each for each in (small, *large) if each.any()])


def _knots(
    signals: Float[np.ndarray, "views places components"],
    branches: Bool[np.ndarray, "branches places"],
) -> np.ndarray:
    """For each branch, as many knots as the most demanding one needs."""
    nets = [_farthest_first(signals, each, _MOST_KNOTS, _MESH_SIGMAS) for each in branches]
    count = -(-max(map(len, nets)) // KNOTS_A_STEP) * KNOTS_A_STEP
    return np.array([_farthest_first(signals, each, count) for each in branches])


def _farthest_first(
    signals: Float[np.ndarray, "views places components"],
    is_allowed: Bool[np.ndarray, " places"],
    most: int,
    mesh_sigmas: float = -1.0,
) -> list[int]:
    """Places, each the furthest from those before it, until none is further than the mesh.

    No oscillation counts as the first, but is left out. So a node that nearly favours some mixing
    is still a minimum.
    """
    gaps = np.where(is_allowed, np.linalg.norm(signals, axis=-1).max(axis=0), -np.inf)
    chosen: list[int] = []
    while not chosen or (len(chosen) < most and gaps.max() > mesh_sigmas):
        chosen.append(int(gaps.argmax()))
        offsets = signals - signals[:, chosen[-1], None]
        gaps = np.minimum(gaps, np.sqrt(np.einsum("vpc,vpc->vp", offsets, offsets).max(axis=0)))
    return chosen


def _nodes(sampler: Sampler, chart: Chart, others: Others) -> Float[np.ndarray, " nodes"]:
    low, high = chart.bounds[:, 0]
    rough = sampler(_points(chart, np.linspace(low, high, _PROBE_STEPS + 1), others))
    signals = np.asarray(rough.slopes, float) / 2
    if not all(term.bins.size for term in sampler.terms):  # A map is all in the constant.
        signals = np.concatenate([signals, rough.constant[..., None]], axis=-1)
    return scan_nodes([np.minimum(node_density(signals), 1)], (low, high))


def _spanned(
    rough: Rough,
) -> tuple[Float[np.ndarray, "templates rank"], Float[np.ndarray, "knots templates+1"]]:
    """One node's templates, and each knot's loadings on them, followed by its offset."""
    slopes, on_null = np.asarray(rough.slopes, float), np.asarray(rough.constant, float)
    weighted = slopes / (1 + np.abs(on_null) / STRONG_SIGMAS**2)[:, None]
    templates = np.zeros((1, 0))
    if slopes.size:
        templates = leading_directions(weighted, _MOST_TEMPLATES).T
        is_needed = np.abs(weighted @ templates.T).max(axis=0) > _FAINTEST_LOADING
        templates = templates * is_needed[:, None]
    loadings = slopes @ templates.T
    # Whatever the templates leave out, each knot is exact on its own Asimov data. But no strong
    # signal may then seem to fit data that have none.
    left_out = np.sum((slopes - loadings @ templates) * rough.asimov, axis=1)
    offsets = on_null + np.maximum(left_out, -np.maximum(on_null, 0) / 2)
    # No search can leave a place where nothing shows, so none starts there.
    is_faint = np.abs(on_null) < min(_FAINT_CHI2, np.abs(on_null).max() / 4)
    return templates, np.c_[loadings, np.where(is_faint, FAR / 4, offsets)]
