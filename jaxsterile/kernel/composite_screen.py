"""Building the screen of a composite kernel, from a chi2 in which every covariance is fixed."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg

from jaxsterile.kernel.angles import coordinates_of, point_at
from jaxsterile.kernel.candidates import node_density, screen_nodes
from jaxsterile.kernel.composite import CompositeKernel
from jaxsterile.kernel.joint_screen import JointScreen, nets
from jaxsterile.kernel.tabulated import TabulatedKernel
from jaxsterile.kernel.templates import STRONG_SIGMAS, Templates
from jaxsterile.oscillation import CHANNELS, LOG_DM2_RANGE, NULL, Channel, Plane, Space, Sterile
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.workers import in_chunks, in_threads

_TEMPLATES, _MOST_KNOTS = 8, 320
_AMPLITUDES = np.r_[0, np.geomspace(1e-6, 1, 63)]
_PROBES = np.linspace(*LOG_DM2_RANGE, 4097)
_CHUNK = 256
_NULL_TRIALS = 4096
# The net thins out beyond this strength. There a trial is also searched from its truth.
_SATURATION_SIGMAS = 20.0


class _Terms(NamedTuple):
    """The rough chi2 is `slopes` . statistics + `constant`, for statistics in `_Units`."""

    slopes: Float[Array, "*points rank"]
    constant: Float[Array, "*points"]
    asimov: Float[Array, "*points rank"]
    """The statistics of each point's own Asimov data."""


class _Units(NamedTuple):
    """Statistics that are 0 without oscillation, and whose noise there is standard normal."""

    centre: Float[np.ndarray, " tabulated"]
    colour: Float[np.ndarray, "tabulated tabulated"]
    whiten: list[Float[np.ndarray, "_ _"]]
    """For the tables' statistics, and then for each reduced block's data."""

    @classmethod
    def of(cls, kernel: CompositeKernel) -> Self:
        centre, colour = np.zeros(0), np.zeros((0, 0))
        if tables := kernel.tabulated:
            generator = np.random.default_rng(0)
            noise = generator.normal(size=(_NULL_TRIALS, tables.random_numbers))
            thrown = np.asarray(jit_for_one_run(type(tables).throw)(tables, NULL, noise), float)
            weights = np.where(tables.is_position, 0, thrown[:, : tables.rank])
            variances, axes = np.linalg.eigh(np.cov(weights.T) + np.diag(tables.is_position))
            centre, colour = weights.mean(axis=0), axes * np.sqrt(np.maximum(variances, 0))
        roots = [linalg.cholesky(each.precision) for each in kernel.reduced]
        return cls(centre, colour, [np.linalg.pinv(colour, 1e-5), *roots])


def composite_screen(kernel: CompositeKernel) -> JointScreen:
    """Nodes and knots that follow the signal, and at each node the templates that span it."""
    with jax.enable_x64(False):
        units = _Units.of(kernel)
        tables = jax.device_put((kernel, units, _log_det_slopes(kernel)))

    def terms(log_dm2: np.ndarray | float, angles: np.ndarray) -> _Terms:
        places = np.stack(np.broadcast_arrays(log_dm2, *angles), axis=-1)
        with jax.enable_x64(False):
            found = in_chunks(lambda at: _terms(*tables, at), places.reshape(-1, 3), _CHUNK)
        return _Terms(*(x.reshape(places.shape[:-1] + x.shape[1:]) for x in found))

    null = terms(0.0, np.zeros(2))
    lengths, strong = [], []
    # Unless a varying block tells large mixings from small, the model's own sheets are enough.
    space = Space(CHANNELS) if kernel.reduced and len(kernel.space.channels) > 1 else kernel.space
    for channel in space.channels:
        angles = _along(kernel.space, channel)
        chi2 = terms(_PROBES[::64, None], angles).constant - null.constant
        sigmas = np.maximum.accumulate(np.sqrt(abs(chi2)).max(axis=0))
        lengths.append(sigmas / np.sqrt(1 + sigmas / _SATURATION_SIGMAS))
        strong.append(angles[:, sigmas <= 2 * STRONG_SIGMAS][:, -1])
    found = terms(_PROBES[:, None], np.transpose(strong))
    signals = np.concatenate([found.slopes / 2, found.constant[..., None] * bool(kernel.maps)], -1)
    nodes = screen_nodes([node_density(signals.astype(float))], LOG_DM2_RANGE)

    def at_lowest_dm2(sheet: int, coordinates: np.ndarray) -> Float[np.ndarray, "2 points"]:
        """What a long baseline sees, and no amplitude measures."""
        signals = terms(_PROBES[0], _angles(space.point(1.0, sheet, coordinates))).slopes / 2
        signals = signals / np.sqrt(
            1 + np.sum(signals**2, axis=1, keepdims=True) / STRONG_SIGMAS**2
        )
        return np.linalg.eigh(signals.T @ signals)[1][:, -2:].T @ signals.T

    on_sheets = nets(space, [_AMPLITUDES] * len(lengths), lengths, _MOST_KNOTS, at_lowest_dm2)
    knots = np.array([_angles(space.point(1.0, k, net)) for k, net in enumerate(on_sheets)])

    def at_node(log_dm2: float) -> tuple[np.ndarray, np.ndarray]:
        return _spanned(terms(log_dm2, np.hstack(list(knots))), null)

    spans = []
    with progress_bar("Tabulating the search", len(nodes)) as advance:
        for span in in_threads(at_node, nodes):
            spans.append(span)
            advance(1)
    templates, loadings = map(np.array, zip(*spans, strict=True))
    # The screen takes a 1 and then the kernel's own statistics.
    templates = templates @ linalg.block_diag(*units.whiten)
    shift = templates[..., : len(units.centre)] @ units.centre
    shapes = tuple(np.concatenate([-shift[..., None], templates], axis=-1).transpose(1, 2, 0))
    loadings = loadings.reshape(len(nodes), len(knots), -1, loadings.shape[-1]).swapaxes(0, 1)
    return JointScreen(nodes, (Templates((), shapes, np.zeros(0), np.zeros(0)),), knots, loadings)


def _angles(point: Sterile) -> Float[np.ndarray, "2 points"]:
    with jax.enable_x64(True):
        return np.array(np.broadcast_arrays(*coordinates_of(point)))


def _along(space: Space, channel: Channel) -> Float[np.ndarray, "2 amplitudes"]:
    """Angles with each of `_AMPLITUDES` in a channel, and as little as can be in the others."""
    if channel != "mue" or space.channels == ("mue",):
        return _angles(Plane(channel).with_amplitude(1.0, _AMPLITUDES))
    return _angles(Sterile(1.0, *[(_AMPLITUDES / 4) ** 0.25] * 2))


def _log_det_slopes(kernel: CompositeKernel) -> list[Array]:
    """On average, a chi2 without ln det V falls by as much as that rises."""

    @jax.jit
    def slopes(kernel: CompositeKernel) -> list[Array]:
        return [
            jax.vjp(each.covariance, each.covariance.null)[1](each.precision)[0]
            * (not each.covariance.chi2_has_log_det)
            for each in kernel.reduced
        ]

    return slopes(kernel)


@jax.jit
def _terms(
    kernel: CompositeKernel, units: _Units, log_det_slopes: list[Array], places: Array
) -> _Terms:
    def one(at: Array) -> _Terms:
        slopes, asimov = [jnp.zeros(0)], [jnp.zeros(0)]
        constant = kernel.fixed_terms(at, with_log_dets=False)
        if tables := kernel.tabulated:
            point = point_at(jnp.exp(at[0]), at[1], at[2])
            signal, own = TabulatedKernel.signal(tables, point), []
            for part, share in zip(tables.parts, tables.split(signal), strict=True):
                own += [share[: part.surface.positions], part.features.asimov_weights(point)]
            slopes.append(matmul(signal * np.where(tables.is_position, -2, 1), units.colour))
            asimov.append(matmul(units.whiten[0], jnp.concatenate(own) - units.centre))
            constant += TabulatedKernel.objective(tables, jnp.asarray(units.centre), signal)
        changes = kernel.softened([each.mean(at) for each in kernel.reduced])
        for change, root, slope in zip(changes, units.whiten[1:], log_det_slopes, strict=True):
            asimov.append(position := matmul(root, change))
            slopes.append(-2 * position)
            constant += jnp.sum(position**2) - jnp.sum(slope * change)
        return _Terms(jnp.concatenate(slopes), constant, jnp.concatenate(asimov))

    return jax.vmap(one)(places)


def _spanned(
    found: _Terms, null: _Terms
) -> tuple[Float[np.ndarray, "templates rank"], Float[np.ndarray, "knots templates+1"]]:
    """One node's templates, and each knot's loadings on them, followed by its offset."""
    slopes, on_null = np.asarray(found.slopes - null.slopes, float), found.constant - null.constant
    weighted = slopes / (1 + np.abs(on_null) / STRONG_SIGMAS**2)[:, None]
    basis = np.cos(np.outer(np.arange(slopes.shape[1]), 1 + np.arange(_TEMPLATES + 4)))
    for _ in range(3):  # Subspace iteration finds the few leading directions.
        basis = np.linalg.qr(weighted.T @ (weighted @ basis))[0]
    within = weighted @ basis
    templates = (basis @ np.linalg.eigh(within.T @ within)[1][:, -_TEMPLATES:]).T
    loadings = slopes @ templates.T
    # Whatever the templates leave out, each knot is exact on its own Asimov data. But no strong
    # signal may then seem to fit data that have none.
    left_out = np.sum((slopes - loadings @ templates) * found.asimov, axis=1)
    offsets = on_null + np.maximum(left_out, -np.maximum(on_null, 0) / 2)
    return templates, np.c_[loadings, offsets].astype(np.float32)
