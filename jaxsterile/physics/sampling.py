"""The terms of a probability that is given only as a function.

As a rule such a function depends on dm2 mostly through the phase, and on the other parameters in
a few simple ways. The empirical interpolation method finds those: a few of its own values stand
for the weights, and combinations of it at a few fixed points for the shapes. It is from Barrault
et al., "An 'empirical interpolation' method: application to efficient reduced-basis discretization
of partial differential equations".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy import linalg

from jaxsterile.numerics.splines import smooth_step
from jaxsterile.physics.channels import PHASE_RAD, Transition, without_oscillation
from jaxsterile.physics.histograms import LOG_STEP
from jaxsterile.physics.model import Physics
from jaxsterile.physics.parameters import MIN_DM2_EV2, Range
from jaxsterile.physics.points import MIXINGS, Point, named_point
from jaxsterile.physics.survey import Probability, evaluated, log_uniform, random_values
from jaxsterile.physics.terms import Phases, Shape, Term
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.workers import in_chunks

_POINTS = 512
_PROBES = 2048  # Pairs of a phase and an energy.
_PHASES_RAD = (1e-3, 1e4)
_RELATIVE_ERROR = 2e-5  # Of a point's own largest departure from no oscillation.
_SMALLEST_DEPARTURE = 1e-6  # Below it, the rounding of 1 - P would count as a shape.
_MOST_SHAPES = 64
_RESOLUTIONS = (1, 2, 4, 8)
_SETTLED = 1e-4

# A cell is integrated by Gauss's rule while cos(2 phase) turns by less than the first angle in it.
# Beyond the second, only the mean over many turns is left, and a Gaussian window takes that.
_TURNS_RAD = (2.5, 5.0)
_GAUSS_NODES = 4
_WINDOW_NODES = 48
_WINDOW_RAD = 3.0
_WINDOW_SIGMAS = 6.0
_CELLS_A_WINDOW = 16


def _departure(
    probability: Probability,
    transition: Transition,
    point: Point,
    phase_rad: ArrayLike,
    energy_mev: ArrayLike,
) -> Float[Array, "..."]:
    """The probability less that of no oscillation, at the baseline that gives this phase."""
    point = point.replace(dm2=jnp.maximum(point["dm2"], MIN_DM2_EV2))
    baseline_m = jnp.asarray(phase_rad) * energy_mev / (PHASE_RAD * point["dm2"])
    value = evaluated(probability, transition, point, baseline_m, energy_mev)
    return value - without_oscillation(transition)


@dataclass(frozen=True, eq=False)
class Sampled(Shape):
    """Combinations of a probability at some fixed points, and the values that weigh them."""

    probability: Probability
    snapshots: tuple[tuple[Transition, Point], ...]
    """Each transition's fixed points, as a batch."""
    combinations: Float[np.ndarray, "functions snapshots"]
    probe_phases_rad: Float[np.ndarray, " functions"]
    probe_energies_mev: Float[np.ndarray, " functions"]
    to_weights: Float[np.ndarray, "functions functions"]
    has_energy: bool
    is_zero_at_the_source: bool
    resolution: int = 1

    @property
    def tolerance(self) -> float:
        return _SETTLED if len(self.combinations) > 1 else 0.0

    @property
    def depends_on_energy(self) -> bool:
        return self.has_energy

    @property
    def vanishes_with_the_phase(self) -> bool:
        return self.is_zero_at_the_source

    def weights(self, transition: Transition, point: Point) -> Float[Array, " functions"]:
        """The weight of each function at a point."""
        # Copies, since JAX remembers the precision at which it first saw an array.
        probes = self.probe_phases_rad.copy(), self.probe_energies_mev.copy()
        return matmul(
            self.to_weights.copy(), _departure(self.probability, transition, point, *probes)
        )

    def cell_averages(
        self, phase_rad: Phases, energy_mev: float
    ) -> Float[np.ndarray, "functions cells"]:
        blend = smooth_step(2 * phase_rad * LOG_STEP, *_TURNS_RAD)
        averages = np.zeros((len(self.combinations), len(phase_rad)))
        if (is_narrow := blend < 1).any():
            nodes, shares = np.polynomial.legendre.leggauss(_GAUSS_NODES * self.resolution)
            at = phase_rad[is_narrow, None] * np.exp(nodes * LOG_STEP / 2)
            averages[:, is_narrow] = self._at(at, energy_mev) @ shares / 2 * (1 - blend[is_narrow])
        if (is_wide := blend > 0).any():
            averages[:, is_wide] += self._means(phase_rad[is_wide], energy_mev) * blend[is_wide]
        return averages

    def _means(self, phase_rad: Phases, energy_mev: float) -> Float[np.ndarray, "functions cells"]:
        """Means over many turns. They change slowly, so a few are enough."""
        sigmas = np.linspace(-_WINDOW_SIGMAS, _WINDOW_SIGMAS, _WINDOW_NODES * self.resolution)
        shares = np.exp(-(sigmas**2) / 2)
        centres = np.geomspace(phase_rad[0], phase_rad[-1], len(phase_rad) // _CELLS_A_WINDOW + 2)
        at = centres[:, None] + sigmas * _WINDOW_RAD * self.resolution**0.5
        means = self._at(at, energy_mev) @ shares / shares.sum()
        return np.array([np.interp(phase_rad, centres, row) for row in means])

    def _at(self, phase_rad: np.ndarray, energy_mev: float) -> Float[np.ndarray, "functions ..."]:
        with jax.enable_x64(True), jax.core.eval_context():
            found = in_chunks(
                lambda at: self._snapshots_at(at, energy_mev), phase_rad.ravel(), 8192
            )
        return (self.combinations @ found.T).reshape(-1, *phase_rad.shape)

    @cached_property
    def _snapshots_at(self) -> Callable[[np.ndarray, float], Float[Array, "phases snapshots"]]:
        def values(phase_rad: Array, energy_mev: Array) -> Array:
            return jnp.hstack(
                [
                    _departure(self.probability, transition, points, phase_rad[:, None], energy_mev)
                    for transition, points in self.snapshots
                ]
            )

        return jax.jit(values)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_snapshots_at"}


@lru_cache(maxsize=64)
def sampled_term(
    physics: Physics, transitions: tuple[Transition, ...], energy_range_mev: tuple[float, float]
) -> Term | None:
    """The probability as one term of several functions. None if it is not so simple."""
    if "dm2" not in physics.names:
        return None
    generator = np.random.default_rng(0)
    ranges = ranges_to_cover(physics)

    def samples() -> tuple[Point, np.ndarray]:
        points = named_point(**random_values(ranges, generator, _POINTS))
        return points, _departures(physics, transitions, points, phase_rad, energy_mev)

    phase_rad = log_uniform(generator, *_PHASES_RAD, _PROBES)
    energy_mev = log_uniform(generator, *energy_range_mev, _PROBES)
    points, departures = samples()
    _, fresh = samples()
    if not np.isfinite([departures, fresh]).all():
        return None
    if (found := _interpolation(departures, fresh, phase_rad)) is None:
        return None
    rows, columns, combinations, to_weights = found

    order = np.argsort(rows)
    which, point_rows = np.divmod(rows[order], _POINTS)
    snapshots = tuple(
        (transition, jax.tree.map(lambda v, k=k: v[point_rows[which == k]], points))
        for k, transition in enumerate(transitions)
        if (which == k).any()
    )
    at_other_energies = _departures(physics, transitions, points, phase_rad, energy_mev[::-1])
    at_the_source = _departures(physics, transitions, points, 1e-9 * np.ones(_PROBES), energy_mev)
    shape = Sampled(
        physics.frozen.probability,
        snapshots,
        combinations[:, order],
        phase_rad[columns],
        energy_mev[columns],
        to_weights,
        has_energy=bool(abs(at_other_energies - departures).max() > 1e-9),
        is_zero_at_the_source=bool(abs(at_the_source).max() < 1e-7),
    )
    settled = _settled(shape, float(np.sqrt(np.prod(energy_range_mev))))
    return None if settled is None else Term(settled.weights, settled)


def ranges_to_cover(physics: Physics) -> list[Range]:
    """The default ranges with those of the analysis, and so every value that a point may have."""
    covered = []
    for each in physics.widest_ranges:
        lowest, high = physics.limits_of(each.name)
        if each.name == "dm2":
            lowest, high = each.low, each.high
        if each.name in MIXINGS:
            high = each.high
        covered.append(replace(each, lowest=lowest, high=high))
    return covered


def _departures(
    physics: Physics,
    transitions: Sequence[Transition],
    points: Point,
    phase_rad: Float[np.ndarray, " probes"],
    energy_mev: Float[np.ndarray, " probes"],
) -> Float[np.ndarray, "transitions*points probes"]:
    columns = jax.tree.map(lambda value: value[:, None], points)
    with jax.enable_x64(True), jax.core.eval_context():
        return np.vstack(
            [
                _departure(physics.frozen.probability, transition, columns, phase_rad, energy_mev)
                for transition in transitions
            ]
        )


def _interpolation(
    departures: Float[np.ndarray, "points probes"],
    fresh: Float[np.ndarray, "points probes"],
    phase_rad: Float[np.ndarray, " probes"],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    """Rows and columns that reproduce the rest, by elimination; and both factors' matrices."""

    def sizes(values: np.ndarray) -> np.ndarray:
        return np.maximum(abs(values).max(axis=1, keepdims=True), _SMALLEST_DEPARTURE)

    residual = departures / sizes(departures)
    unseen = fresh / sizes(fresh)
    # Small phases are the better probes, since float32 can follow them.
    preference = 1 / np.sqrt(1 + phase_rad / 10)
    rows: list[np.intp] = []
    columns = []
    functions = []
    while not rows or abs(residual).max() > _RELATIVE_ERROR:
        if len(rows) == _MOST_SHAPES:
            return None
        is_large = abs(residual) > 0.1 * abs(residual).max()
        scores = abs(residual) * is_large * preference * np.sqrt(sizes(departures))
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        if not residual[row, column]:
            return None
        function = residual[row] / residual[row, column]
        residual -= np.outer(residual[:, column], function)
        unseen -= np.outer(unseen[:, column], function)
        rows.append(row)
        columns.append(column)
        functions.append(function)
    if abs(unseen).max() > 30 * _RELATIVE_ERROR:
        return None
    at_probes = np.array(functions)[:, columns]
    combinations = linalg.solve(departures[np.ix_(rows, columns)].T, at_probes.T).T
    return np.array(rows), np.array(columns), combinations, linalg.inv(at_probes.T)


def _settled(shape: Sampled, energy_mev: float) -> Sampled | None:
    """The shape at the first resolution whose averages stay as they are when it doubles."""
    phase_rad = np.geomspace(1.0, 1e7, 1024)
    averages = shape.cell_averages(phase_rad, energy_mev)
    for resolution in _RESOLUTIONS[1:]:
        finer = replace(shape, resolution=resolution)
        coarser_averages = averages
        averages = finer.cell_averages(phase_rad, energy_mev)
        if abs(averages - coarser_averages).max() < _SETTLED:
            return shape
        shape = finer
    return None
