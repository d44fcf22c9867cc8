"""The average of any probability, by a sum over nodes in L/E and in E.

It is slow, and only for functions that have no simple terms. Its resolution doubles until the
average settles.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.physics.channels import Transition
from jaxsterile.physics.exposure import Exposure
from jaxsterile.physics.histograms import LogHistogram
from jaxsterile.physics.model import CannotFollowError, Physics
from jaxsterile.physics.parameters import Range
from jaxsterile.physics.points import MIXINGS, Point, named_point
from jaxsterile.physics.slicing import settled_step
from jaxsterile.physics.survey import Probability, evaluated, random_values
from jaxsterile.runs.precision import matmul

_NODES_A_PANEL = 12
_FEWEST_PANELS = 4
_MOST_NODES = 2**15
_SETTLED = 1e-4
_TAIL = 1e-5  # Of a bin's events, at the largest L/E. They count as if at its edge.
_TEST_POINTS = 64
_ROUNDING = 1e-4  # Of the end of a range.
_LIGHT_DM2_EV2 = 3e-3  # With the known oscillations, any range of dm2 is shifted up to here.


class Quadrature(eqx.Module):
    """Each bin's average is `weights` times the probability at the nodes."""

    weights: Float[np.ndarray, "bins nodes"]
    baseline_m: Float[np.ndarray, " nodes"]
    energy_mev: Float[np.ndarray, " nodes"]
    settled_in: tuple[Range, ...] = eqx.field(static=True, default=())
    """Beyond these ranges it could alias, and gives NaN."""
    null: tuple[tuple[str, float], ...] = eqx.field(static=True, default=())
    """The values at which nothing oscillates, so that no range matters."""

    @classmethod
    def of(cls, physics: Physics, transitions: tuple[Transition, ...], exposure: Exposure) -> Self:
        """The coarsest rule that has settled all over the model's ranges."""
        ranges = [_down_to_zero(each) if each.name == "dm2" else each for each in physics.ranges]
        points = hardest_points(ranges)
        l_over_e = exposure.l_over_e()
        slices = [(exposure.energy_range_mev[1], l_over_e)]
        if step := settled_step(physics, transitions, exposure, points):
            slices = exposure.slices(step)

        def averages(rule: Quadrature) -> np.ndarray:
            with jax.enable_x64(True), jax.core.eval_context():
                batched = jax.vmap(rule, (None, None, 0))
                return np.array(
                    [batched(physics.frozen.probability, each, points) for each in transitions]
                )

        panels = _FEWEST_PANELS
        coarser = None
        while panels * _NODES_A_PANEL * len(slices) <= _MOST_NODES:
            rule = cls._with_panels(panels, slices, l_over_e)
            found = averages(rule)
            if coarser is not None and abs(found - coarser[1]).max() < _SETTLED:
                # Mixings weigh the waves, and planes take them beyond their own ranges.
                limited = tuple(each for each in ranges if each.name not in MIXINGS)
                null = tuple(physics.null_values.items())
                return replace(coarser[0], settled_in=limited, null=null)
            coarser = rule, found
            panels *= 2
        raise CannotFollowError(
            "the average of its probability over the baselines and energies does not settle. "
            "Narrow the ranges of the mass splittings, or give the model its terms"
        )

    def __call__(
        self, probability: Probability, transition: Transition, point: Point
    ) -> Float[Array, " bins"]:
        """The averages at one point."""
        values = evaluated(probability, transition, point, self.baseline_m, self.energy_mev)
        return jnp.where(self._serves(point), matmul(self.weights, values), jnp.nan)

    def _serves(self, point: Point) -> Bool[Array, ""]:
        is_within = jnp.array(True)
        for each in self.settled_in:
            slack = _ROUNDING * max(abs(each.lowest), abs(each.high))
            low = each.lowest * (1 - _ROUNDING) if each.is_log else each.lowest - slack
            is_within &= (point[each.name] >= low) & (point[each.name] <= each.high + slack)
        is_null = jnp.array([point[name] == value for name, value in self.null], bool).all()
        return is_within | (is_null & bool(self.null))

    @classmethod
    def _with_panels(
        cls, panels: int, slices: list[tuple[float, LogHistogram]], whole: LogHistogram
    ) -> Self:
        """Polynomial interpolation in panels of L/E, integrated against each slice's weights."""
        beyond = np.cumsum(whole.weights[:, ::-1], axis=1)[:, ::-1] / whole.totals[:, None]
        ratios = np.minimum(whole.centres, whole.centres[beyond.max(axis=0) > _TAIL][-1])
        # Oscillation needs even steps, and anything slower logarithmic ones.
        measure = 0.8 * ratios / ratios[-1] + 0.2 * np.linspace(0, 1, len(ratios))
        edges = np.unique(np.interp(np.linspace(measure[0], 1, panels + 1), measure, ratios))
        panel = np.minimum(edges.searchsorted(ratios, "right") - 1, len(edges) - 2)

        chebyshev = np.polynomial.chebyshev
        unit_nodes = chebyshev.chebpts1(_NODES_A_PANEL)
        to_basis = np.linalg.inv(chebyshev.chebvander(unit_nodes, _NODES_A_PANEL - 1))
        within = 2 * (ratios - edges[panel]) / np.diff(edges)[panel] - 1
        basis = chebyshev.chebvander(within, _NODES_A_PANEL - 1) @ to_basis
        nodes = (edges[:-1, None] + np.diff(edges)[:, None] * (unit_nodes + 1) / 2).ravel()

        bounds = panel.searchsorted(np.arange(len(edges)))
        cells = list(map(slice, bounds[:-1], bounds[1:]))
        weights = [each.weights[:, run] @ basis[run] for _, each in slices for run in cells]
        energy_mev = np.repeat([mev for mev, _ in slices], len(nodes))
        baseline_m = np.tile(nodes, len(slices)) * energy_mev
        return cls(np.hstack(weights) / whole.totals[:, None], baseline_m, energy_mev)


def hardest_points(ranges: Sequence[Range]) -> Point:
    """Random points, and some at the top of every range, where the phases are largest."""
    values = random_values(ranges, np.random.default_rng(0), _TEST_POINTS)
    for each in ranges:
        values[each.name][:4] = np.linspace(each.high, 0.7 * each.high + 0.3 * each.low, 4)
    return named_point(**values)


def _down_to_zero(dm2: Range) -> Range:
    return replace(dm2, lowest=0.0, high=max(dm2.high, _LIGHT_DM2_EV2))
