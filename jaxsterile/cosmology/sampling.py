"""The posterior of all nine parameters, by NUTS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxsterile.cosmology.conditional import conditional_fit
from jaxsterile.cosmology.data_sets import Names
from jaxsterile.cosmology.emulator import (
    MOST_DELTA_N_EFF,
    MOST_OFFSET,
    MOST_R,
    Emulator,
    heaviest_ev,
)
from jaxsterile.cosmology.model import CosmologyLikelihood, cosmology_provenance, load
from jaxsterile.cosmology.parameters import STANDARD_N_EFF, Cosmology, is_within_priors
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.runs.checks import checked_count, checked_level, checked_seed
from jaxsterile.runs.precision import for_tracing, matmul
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result

if TYPE_CHECKING:
    from numpyro.infer.hmc import HMCState

_CHAINS = 8
_WARM_UP_STEPS = 250
_STEPS_A_ROUND = 125
_MOST_DRAWS_PER_EFFECTIVE = 20
_SAMPLES_FOR_R_HAT = 2000  # It may need a run as long as for these, however few are asked for.
_MOST_DOUBLINGS = 5
_ACCEPTANCE = 0.9
_TYPICAL_M_EFF_EV = 0.15
_TYPICAL_DELTA_N_EFF = 0.2
_MOST_SHARE_AT_THE_EDGE = 0.002


@dataclass(frozen=True, repr=False, eq=False)
class CosmologyPosterior(Result, kind="cosmology_posterior"):
    """Converged draws under flat priors, as (chains, draws) for each field of `Cosmology`."""

    draws: dict[str, np.ndarray]
    diagnostics: dict[str, float]
    provenance: Provenance

    def limits(self, level: float = 0.95) -> dict[str, float]:
        """Upper limits on N_eff and on m_eff in eV.

        Args:
            level: the credibility, as a fraction.

        >>> posterior("set3").limits(0.68)["m_eff"]  # doctest: +SKIP
        """
        delta_n, m_eff = (
            float(np.quantile(self.draws[name], checked_level(level)))
            for name in ("delta_n_eff", "m_eff_ev")
        )
        return {"n_eff": STANDARD_N_EFF + delta_n, "m_eff": m_eff}

    def summary(self) -> dict[str, Any]:
        """The limits, each parameter's mean and spread, and the diagnostics."""
        draws = ((name, self.draws[name]) for name in Cosmology._fields)
        return {
            "limits_95": self.limits(),
            "parameters": {
                name: {"mean": float(x.mean()), "std": float(x.std())} for name, x in draws
            },
            "diagnostics": self.diagnostics,
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        summary = self.summary()
        limits = summary["limits_95"]
        lines = [
            f"{name:14}{x['mean']:10.5g} +- {x['std']:.2g}"
            for name, x in summary["parameters"].items()
        ]
        lines += [
            f"95% limits by NUTS: N_eff < {limits['n_eff']:.2f}, m_eff < {limits['m_eff']:.2f} eV",
            ", ".join(f"{name} {value:.5g}" for name, value in self.diagnostics.items()),
        ]
        return "\n".join([str(self.provenance), "", *lines])


class _Visit(NamedTuple):
    """The states that the chains have visited."""

    cosmology: Cosmology
    offset: Float[Array, "*visits"]
    """The distance from the emulator's ridge."""
    has_diverged: Bool[Array, "*visits"]


class _Coordinates(NamedTuple):
    """What NUTS moves in: six whitened offsets, then three logits.

    The logits are those of r, of Delta N_eff and of m_eff, each as a share of its range.
    """

    emulator: Emulator
    centre: Float[Array, " 6"]
    root: Float[Array, "6 6"]
    """The Cholesky factor of the offsets' covariance."""

    def point(self, position: Float[Array, " 9"]) -> tuple[Cosmology, Float[Array, ""]]:
        """The cosmology, and the logarithm of the map's Jacobian, less a constant."""
        whitened, logits = position[:6], position[6:]
        r, delta_n, share = jax.nn.sigmoid(logits) * jnp.array([MOST_R, MOST_DELTA_N_EFF, 1])
        heaviest = heaviest_ev(delta_n)
        log_slopes = jax.nn.log_sigmoid(logits) + jax.nn.log_sigmoid(-logits)
        log_jacobian = jnp.sum(log_slopes) + jnp.log(heaviest)
        offsets = self.centre + matmul(self.root, whitened)
        return self.emulator.cosmology(offsets, r, share * heaviest, delta_n), log_jacobian

    def distances(self, positions: Float[Array, "chains 9"]) -> Float[Array, " chains"]:
        """How far each position lies from the emulator's ridge."""
        return jnp.linalg.norm(self.centre + matmul(positions[:, :6], self.root.T), axis=1)


def posterior(
    *names: Names, samples: int = 2000, seed: int = 0, progress: bool = True
) -> CosmologyPosterior:
    """Draws of all nine parameters by NUTS, under flat priors. It needs the data files.

    Args:
        names: data sets or likelihoods, as for `load`. Default: `current`.
        samples: the effective samples to reach, from 400 to 200,000.
        seed: of the random numbers.
        progress: whether to show it.

    >>> import jaxsterile as js
    >>> js.cosmology.posterior("set3", samples=400).draws["m_eff_ev"].mean()  # doctest: +SKIP
    """
    # It brings NumPyro, which is slow to import.
    from jaxsterile.bayesian.chains import Chains, checks_after, faults

    samples = checked_count("samples", samples, 400, 200_000)
    seed = checked_seed(seed)
    likelihood = for_tracing(load(*names or ["current"]))
    with jax.enable_x64(True):
        states, run_round = _started_chains(likelihood, seed)
        with progress_bar("Warming up NUTS", _WARM_UP_STEPS, show=progress) as advance:
            for _ in range(_WARM_UP_STEPS // _STEPS_A_ROUND):
                states, _ = jax.block_until_ready(run_round(states))
                advance(_STEPS_A_ROUND)
        kept: list[_Visit] = []
        with progress_bar("Effective samples", samples, show=progress) as advance:
            shown = 0
            most_draws = _MOST_DRAWS_PER_EFFECTIVE * max(samples, _SAMPLES_FOR_R_HAT)
            for rounds in checks_after(samples, most_draws, _CHAINS * _STEPS_A_ROUND):
                while len(kept) < rounds:
                    states, history = run_round(states)
                    kept.append(jax.device_get(history))
                visited = jax.tree.map(lambda *each: np.concatenate(each).T, *kept)
                _check_inside(visited)
                # The diagnostics count effective samples of the first two.
                draws = dict(reversed(visited.cosmology._asdict().items()))
                diverged = visited.has_diverged
                diagnostics = Chains(draws, int(diverged.sum()), diverged.size).diagnostics()
                if not (problems := faults(diagnostics, samples)):
                    sources = likelihood.data.sources
                    provenance = cosmology_provenance(sources, samples=samples, seed=seed)
                    return CosmologyPosterior(draws, diagnostics, provenance)
                reached = int(np.clip(np.nan_to_num(diagnostics["effective_samples"]), 0, samples))
                advance(reached - shown)
                shown = reached
    raise ConvergenceError(f"nuts did not converge ({'; '.join(problems)}): ask for more samples")


def _started_chains(
    likelihood: CosmologyLikelihood, seed: int
) -> tuple["HMCState", Callable[["HMCState"], tuple["HMCState", _Visit]]]:
    """The chains' first states, and the function that takes them through one round of steps."""
    from numpyro.infer.hmc import hmc

    emulator, data = likelihood.emulator, likelihood.data
    typical = jax.jit(conditional_fit)(emulator, data, _TYPICAL_M_EFF_EV, _TYPICAL_DELTA_N_EFF)
    root = jnp.linalg.cholesky(typical.covariance[:6, :6])
    coordinates = _Coordinates(emulator, typical.best[:6], root)

    def potential(position: Float[Array, " 9"]) -> Float[Array, ""]:
        cosmology, log_jacobian = coordinates.point(position)
        energy = data.chi2(emulator(cosmology), cosmology) / 2 - log_jacobian
        return jnp.where(is_within_priors(cosmology), energy, jnp.inf)

    initialise, step = hmc(potential)

    def first_state(key: PRNGKeyArray) -> "HMCState":
        position = jnp.r_[jnp.zeros(6), -3.0, -2.0, -2.0] + jax.random.normal(key, (9,)) / 2
        return initialise(
            position,
            _WARM_UP_STEPS,
            step_size=0.3,
            dense_mass=True,
            target_accept_prob=_ACCEPTANCE,
            max_tree_depth=_MOST_DOUBLINGS,
            rng_key=key,
        )

    def step_chains(states: "HMCState", _: None) -> tuple["HMCState", _Visit]:
        states = jax.vmap(step)(states)
        cosmology = jax.vmap(coordinates.point)(states.z)[0]
        return states, _Visit(cosmology, coordinates.distances(states.z), states.diverging)

    @jax.jit
    def run_round(states: "HMCState") -> tuple["HMCState", _Visit]:
        return jax.lax.scan(step_chains, states, length=_STEPS_A_ROUND)

    keys = jax.random.split(jax.random.PRNGKey(seed), _CHAINS)
    return jax.jit(jax.vmap(first_state))(keys), run_round


def _check_inside(visited: _Visit) -> None:
    is_near_most_n_eff = visited.cosmology.delta_n_eff > 0.95 * MOST_DELTA_N_EFF
    share = np.mean((visited.offset > MOST_OFFSET) | is_near_most_n_eff)
    if not share <= _MOST_SHARE_AT_THE_EDGE:
        raise InputError(
            f"{share:.1%} of this posterior lies at or beyond the edge of the emulator's region: "
            "add data that constrain it"
        )
