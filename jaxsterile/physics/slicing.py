"""How finely an exposure must be sliced in energy, for a model that depends on more than L/E.

Slices interpolate the probability in ln E, at a fixed L/E. The mean size of that error over a
bin's events bounds the error of its average, at any phase. The step halves until that is small.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.physics.channels import Transition
from jaxsterile.physics.exposure import SLICE_STEP, Exposure, cubic_share
from jaxsterile.physics.model import CannotFollowError, Physics
from jaxsterile.physics.points import Point
from jaxsterile.physics.survey import Probability, evaluated
from jaxsterile.runs.compiling import jit_for_one_run

_HALVINGS = 5
_PROBES_A_SLICE = 128
_PROBES_A_CALL = 1024
_SETTLED = 1e-4
_ROUNDING = 1e-9


def settled_step(
    physics: Physics, transitions: tuple[Transition, ...], exposure: Exposure, points: Point
) -> float | None:
    """The largest step in ln E that serves at these points. None if L/E alone is enough."""
    totals = exposure.l_over_e().totals[:, None]
    generator = np.random.default_rng(0)
    offsets = ((np.arange(_PROBES_A_SLICE) + 0.5) / _PROBES_A_SLICE - 0.5) * SLICE_STEP
    shares = []
    ratios = []
    log_energies = []
    for energy_mev, histogram in exposure.slices():
        weights = abs(histogram.weights) / totals
        if weights.sum() > _ROUNDING:
            odds = weights.sum(axis=0) / weights.sum()
            shares.append(weights.sum(axis=1))
            ratios.append(generator.choice(histogram.centres, _PROBES_A_SLICE, p=odds))
            log_energies.append(np.log(energy_mev) + offsets)
    lowest, highest = np.log(exposure.energy_range_mev)
    log_energy = np.clip(np.ravel(log_energies), lowest, highest)
    probes = np.stack([np.ravel(ratios), log_energy])
    calls = -(-len(log_energy) // _PROBES_A_CALL)
    padded = np.pad(probes, ((0, 0), (0, calls * _PROBES_A_CALL - len(log_energy))), "edge")

    for step in SLICE_STEP / 2 ** np.arange(_HALVINGS + 1):
        with jax.enable_x64(True), jax.core.eval_context():
            found = [
                _errors(physics.frozen.probability, transitions, points, *chunk, step, highest)
                for chunk in np.split(padded, calls, axis=1)
            ]
        errors, spreads = np.concatenate(found, axis=-1)[..., : len(log_energy)]
        if step == SLICE_STEP and spreads.max() < _ROUNDING:
            return None
        by_slice = errors.reshape(len(errors), len(shares), -1).mean(axis=-1)
        if (by_slice @ np.array(shares)).max() < _SETTLED:
            return float(step)
    raise CannotFollowError(
        "the average of its probability over the energies does not settle, even in steps of "
        f"{step:.1%}. Smooth any edge or narrow peak in the energy, or narrow the ranges"
    )


@partial(jit_for_one_run, static_argnums=(0, 1))
def _errors(
    probability: Probability,
    transitions: tuple[Transition, ...],
    points: Point,
    l_over_e: Float[Array, " probes"],
    log_energy: Float[Array, " probes"],
    step: Float[Array, ""],
    highest_log_energy: Float[Array, ""],
) -> Float[Array, "2 transitions*points probes"]:
    """The size of each interpolation's error, and how much the energy matters at that L/E."""
    nodes = (jnp.floor(log_energy / step) + jnp.arange(-1.0, 3.0)[:, None]) * step
    top = jnp.full_like(log_energy, highest_log_energy)
    energy_mev = jnp.exp(jnp.vstack([log_energy, nodes, top]))
    columns = jax.tree.map(lambda value: value[:, None, None], points)
    values = jnp.concatenate(
        [
            evaluated(probability, each, columns, l_over_e[None] * energy_mev, energy_mev)
            for each in transitions
        ]
    )
    shares = cubic_share(abs(log_energy[None] - nodes) / step)
    interpolated = jnp.sum(shares[None] * values[:, 1:-1], axis=1)
    return jnp.stack([abs(interpolated - values[:, 0]), jnp.ptp(values, axis=1)])
