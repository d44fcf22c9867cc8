"""The posterior of all nine parameters, by NUTS."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.cosmology.conditional import conditional_fit
from jaxsterile.cosmology.data_sets import Names
from jaxsterile.cosmology.emulator import MOST_DELTA_N_EFF, MOST_OFFSET, MOST_R, heaviest_ev
from jaxsterile.cosmology.model import cosmology_provenance, load
from jaxsterile.cosmology.parameters import STANDARD_N_EFF, Cosmology, is_within_priors
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.runs.checks import checked_count, checked_level, checked_seed
from jaxsterile.runs.precision import for_tracing, matmul
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result

_CHAINS, _WARM_UP, _ROUND = 8, 250, 125
_MOST_DRAWS_PER_EFFECTIVE = 20
_SAMPLES_FOR_R_HAT = 2000  # It may need a run as long as for these, however few are asked for.
_MOST_DOUBLINGS, _ACCEPTANCE = 5, 0.9
_TYPICAL_STATE = (0.15, 0.2)  # m_eff in eV, and Delta N_eff.
_MOST_SHARE_AT_THE_EDGE = 0.002


@dataclass(frozen=True, repr=False, eq=False)
class CosmologyPosterior(Result, kind="cosmology_posterior"):
    """Converged draws under flat priors, as (chains, draws) for each field of `Cosmology`."""

    draws: dict[str, np.ndarray]
    diagnostics: dict[str, float]
    provenance: Provenance

    def limits(self, level: float = 0.95) -> dict[str, float]:
        """Upper limits on N_eff and on m_eff in eV."""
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
        summary, limits = self.summary(), self.limits()
        lines = [
            f"{name:14}{x['mean']:10.5g} +- {x['std']:.2g}"
            for name, x in summary["parameters"].items()
        ]
        lines += [
            f"95% limits by NUTS: N_eff < {limits['n_eff']:.2f}, m_eff < {limits['m_eff']:.2f} eV",
            ", ".join(f"{name} {value:.5g}" for name, value in self.diagnostics.items()),
        ]
        return "\n".join([str(self.provenance), "", *lines])


def posterior(
    *names: Names, samples: int = 2000, seed: int = 0, progress: bool = True
) -> CosmologyPosterior:
    """Sample some data sets or likelihoods (default: `current`), to `samples` effective samples."""
    from numpyro.infer.hmc import hmc  # It is slow to import.

    from jaxsterile.bayesian.chains import Chains, checks_after, faults

    samples, seed = checked_count("samples", samples, 400, 200_000), checked_seed(seed)
    likelihood = for_tracing(load(*names or ["current"]))
    emulator, data = likelihood.emulator, likelihood.data
    with jax.enable_x64(True):
        typical = jax.jit(conditional_fit)(emulator, data, *_TYPICAL_STATE)
        centre, root = typical.best[:6], jnp.linalg.cholesky(typical.covariance[:6, :6])

        def point(z: Float[Array, " 9"]) -> tuple[Cosmology, Array]:
            """Whitened offsets, and the logits of r, Delta N_eff and m_eff's share of its range."""
            r, delta_n, share = jax.nn.sigmoid(z[6:]) * jnp.array([MOST_R, MOST_DELTA_N_EFF, 1])
            heaviest = heaviest_ev(delta_n)
            log_jacobian = jnp.sum(
                jax.nn.log_sigmoid(z[6:]) + jax.nn.log_sigmoid(-z[6:])
            ) + jnp.log(heaviest)
            return emulator.cosmology(
                centre + matmul(root, z[:6]), r, share * heaviest, delta_n
            ), log_jacobian

        def potential(z: Array) -> Array:
            cosmology, log_jacobian = point(z)
            energy = data.chi2(emulator(cosmology), cosmology) / 2 - log_jacobian
            return jnp.where(is_within_priors(cosmology), energy, jnp.inf)

        start, step = hmc(potential)

        def begin(key: Array) -> Any:
            z = jnp.r_[jnp.zeros(6), -3.0, -2.0, -2.0] + jax.random.normal(key, (9,)) / 2
            options = {"target_accept_prob": _ACCEPTANCE, "max_tree_depth": _MOST_DOUBLINGS}
            return start(z, _WARM_UP, step_size=0.3, dense_mass=True, rng_key=key, **options)

        @jax.jit
        def advance_chains(states: Any) -> tuple[Any, tuple[Cosmology, Array, Array]]:
            def once(states: Any, _: None) -> tuple[Any, Any]:
                states = jax.vmap(step)(states)
                cosmology = jax.vmap(point)(states.z)[0]
                offset = jnp.linalg.norm(centre + matmul(states.z[:, :6], root.T), axis=1)
                return states, (cosmology, offset, states.diverging)

            return jax.lax.scan(once, states, length=_ROUND)

        states = jax.jit(jax.vmap(begin))(jax.random.split(jax.random.PRNGKey(seed), _CHAINS))
        kept: list[tuple[Cosmology, np.ndarray, np.ndarray]] = []
        with progress_bar("Warming up NUTS", _WARM_UP, show=progress) as advance:
            for _ in range(_WARM_UP // _ROUND):
                states, _ = jax.block_until_ready(advance_chains(states))
                advance(_ROUND)
        with progress_bar("Effective samples", samples, show=progress) as advance:
            shown = 0
            most_draws = _MOST_DRAWS_PER_EFFECTIVE * max(samples, _SAMPLES_FOR_R_HAT)
            for rounds in checks_after(samples, most_draws, _CHAINS * _ROUND):
                while len(kept) < rounds:
                    states, history = advance_chains(states)
                    kept.append(jax.device_get(history))
                visited, offsets, diverged = jax.tree.map(
                    lambda *each: np.concatenate(each).T, *kept
                )
                _check_inside(visited, offsets)
                # The diagnostics count effective samples of the first two.
                draws = dict(reversed(visited._asdict().items()))
                diagnostics = Chains(draws, int(diverged.sum()), diverged.size).diagnostics()
                if not (problems := faults(diagnostics, samples)):
                    provenance = cosmology_provenance(data.sources, samples=samples, seed=seed)
                    return CosmologyPosterior(draws, diagnostics, provenance)
                reached = int(np.clip(np.nan_to_num(diagnostics["effective_samples"]), 0, samples))
                advance(reached - shown)
                shown = reached
    raise ConvergenceError(f"nuts did not converge ({'; '.join(problems)}): ask for more samples")


def _check_inside(visited: Cosmology, offsets: np.ndarray) -> None:
    share = np.mean((offsets > MOST_OFFSET) | (visited.delta_n_eff > 0.95 * MOST_DELTA_N_EFF))
    if not share <= _MOST_SHARE_AT_THE_EDGE:
        raise InputError(
            f"{share:.1%} of this posterior lies at or beyond the edge of the emulator's region: "
            "add data that constrain it"
        )
