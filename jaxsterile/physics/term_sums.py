"""A model's terms against its probability. Fits use the first, and fingerprints the second."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from jaxsterile.physics.channels import PHASE_RAD, Transition, without_oscillation
from jaxsterile.physics.model import Physics
from jaxsterile.physics.points import Point, named_point
from jaxsterile.physics.survey import evaluated, log_uniform, random_values
from jaxsterile.physics.terms import Term

_PHASES_RAD = np.geomspace(0.01, 10, 40)
_FAINTEST = 1e-9  # A smaller oscillation is rounding.


def largest_term_error(
    physics: Physics,
    transitions: Sequence[Transition],
    energy_range_mev: tuple[float, float],
    points: int = 16,
) -> float:
    """How far the sum of the terms lies from the probability, at random points and energies.

    It is a share of the largest oscillation in that channel, since appearance may be faint.
    """
    generator, functions = np.random.default_rng(0), physics.frozen
    values = random_values(physics.widest_ranges, generator, points)
    errors, oscillations = np.zeros((2, points, len(transitions), len(_PHASES_RAD)))
    with jax.enable_x64(True), jax.core.eval_context():
        for row, energy_mev in enumerate(log_uniform(generator, *energy_range_mev, points)):
            point = named_point(**{name: column[row] for name, column in values.items()})
            fastest_ev2 = max(abs(float(term.splitting(point))) for term in functions.terms)
            l_over_e = _PHASES_RAD / (PHASE_RAD * fastest_ev2)
            for k, transition in enumerate(transitions):
                each = [_term(t, transition, point, l_over_e, energy_mev) for t in functions.terms]
                baseline_m = l_over_e * energy_mev
                direct = evaluated(functions.probability, transition, point, baseline_m, energy_mev)
                oscillations[row, k] = direct - without_oscillation(transition)
                errors[row, k] = np.sum(each, axis=0) - oscillations[row, k]
    error, size = (np.abs(each).max(axis=(0, 2)) for each in (errors, oscillations))
    return float(np.max(error / np.maximum(size, _FAINTEST)))


def _term(
    term: Term,
    transition: Transition,
    point: Point,
    l_over_e: Float[np.ndarray, " phases"],
    energy_mev: float,
) -> Float[np.ndarray, " phases"]:
    phase_rad = PHASE_RAD * float(term.splitting(point)) * l_over_e
    functions = term.shape.cell_averages(phase_rad, energy_mev)
    first, shares = term.shape.blend(term.scale(point) if term.scale else None)
    if shares is not None:
        functions = np.asarray(shares)[:, None] * functions[int(first) : int(first) + len(shares)]
    weights = np.atleast_1d(term.weight(transition, point))
    return np.sum(weights[:, None] * functions, axis=0)
