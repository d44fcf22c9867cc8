"""The likelihood of the sterile state, with the seven other parameters integrated out.

At each node a Gauss-Newton fit gives a normal approximation, cut at r >= 0, and importance
sampling corrects it. Unlike a chain, that is as accurate far in the tail as at the peak.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtri
from jaxtyping import Array, ArrayLike, Float
from scipy import special
from scipy.interpolate import RectBivariateSpline
from scipy.stats import qmc

from jaxsterile.cosmology import data_sets
from jaxsterile.cosmology.conditional import conditional_fit, residuals_at
from jaxsterile.cosmology.data_sets import Names
from jaxsterile.cosmology.emulator import (
    MOST_DELTA_N_EFF,
    MOST_M_EFF_EV,
    MOST_OFFSET,
    MOST_THERMAL_MASS_EV,
    heaviest_ev,
)
from jaxsterile.cosmology.model import SHIPPED, CosmologyLikelihood, cosmology_provenance, load
from jaxsterile.cosmology.parameters import STANDARD_N_EFF, effective_mass_ev, is_within_priors
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.runs.checks import checked_level, own_array
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result
from jaxsterile.runs.workers import in_threads

# The two limits on the mass meet here, so a spline must not run across it.
_CORNER = (MOST_M_EFF_EV / MOST_THERMAL_MASS_EV) ** (4 / 3)
_ROWS_BELOW = 12
_DELTA_N_EFF = (
    np.r_[
        np.linspace(0, _CORNER**0.5, _ROWS_BELOW, endpoint=False),
        np.linspace(_CORNER**0.5, MOST_DELTA_N_EFF**0.5, 24),
    ]
    ** 2
)
_SHARES = np.linspace(0, 1, 21) ** 2
_DRAWS, _WIDENING = 256, 1.08
_MOST_WEIGHT_OUTSIDE = 0.05
_FEWEST_EFFECTIVE_DRAWS = 40
_LIMIT_CELLS = 600


@dataclass(frozen=True, repr=False, eq=False)
class MarginalLikelihood(Result, kind="marginal_likelihood"):
    """ln L of the sterile state, less that without one. It serves both scenarios."""

    delta_n_eff: Float[np.ndarray, " rows"]
    shares: Float[np.ndarray, " columns"]
    """m_eff, as a share of the largest that the emulator's region has in that row."""
    log_likelihood: Float[np.ndarray, "rows columns"]
    effective_draws: Float[np.ndarray, "rows columns"]
    provenance: Provenance

    def at_effective_mass(
        self, m_eff_ev: ArrayLike, delta_n_eff: ArrayLike
    ) -> Float[np.ndarray, "..."]:
        """ln L at points that broadcast. It is NaN outside the emulator's region."""
        m_eff, delta_n = _states("m_eff_ev", m_eff_ev, delta_n_eff)
        within = np.clip(delta_n, 0, MOST_DELTA_N_EFF)
        share = m_eff / np.maximum(heaviest_ev(within), 1e-300)
        place = within**0.5, np.clip(share, 0, 1) ** 0.5
        below, above = (spline(*place, grid=False) for spline in self._splines)
        is_inside = (delta_n == within) & (share >= 0) & (share <= 1 + 1e-9)
        return np.where(is_inside, np.where(within < _CORNER, below, above), np.nan)

    def at_mass(
        self, m_s_ev: ArrayLike, delta_n_eff: ArrayLike, scenario: str = "thermal"
    ) -> Float[np.ndarray, "..."]:
        """ln L at a physical mass, for a `thermal` or a Dodelson-Widrow (`dw`) state."""
        m_s, delta_n = _states("m_s_ev", m_s_ev, delta_n_eff)
        return self.at_effective_mass(effective_mass_ev(m_s, abs(delta_n), scenario), delta_n)

    def limits(self, level: float = 0.95) -> dict[str, float]:
        """Upper limits on N_eff and on m_eff in eV, for flat priors and thermal masses to 10 eV."""
        edges = [
            top * np.linspace(0, 1, _LIMIT_CELLS + 1) ** 2
            for top in (MOST_DELTA_N_EFF, MOST_M_EFF_EV)
        ]
        delta_n, m_eff = ((each[:-1] + each[1:]) / 2 for each in edges)
        log_density = np.nan_to_num(self.at_effective_mass(m_eff, delta_n[:, None]), nan=-np.inf)
        mass = special.softmax(log_density + np.log(np.outer(*map(np.diff, edges))))
        radiation, weight = (
            float(np.interp(checked_level(level), np.r_[0, mass.sum(axis=axis).cumsum()], at))
            for axis, at in zip((1, 0), edges, strict=True)
        )
        return {"n_eff": STANDARD_N_EFF + radiation, "m_eff": weight}

    def __str__(self) -> str:
        limits = self.limits()
        return (
            f"{self.provenance}\n\n95% limits: N_eff < {limits['n_eff']:.2f}, "
            f"m_eff < {limits['m_eff']:.2f} eV (flat priors; thermal mass to 10 eV)"
        )

    @cached_property
    def _splines(self) -> list[Any]:
        return [
            RectBivariateSpline(
                self.delta_n_eff[rows] ** 0.5, self.shares**0.5, self.log_likelihood[rows]
            )
            for rows in (slice(_ROWS_BELOW + 1), slice(_ROWS_BELOW, None))
        ]


def _states(
    mass_name: str, mass_ev: ArrayLike, delta_n_eff: ArrayLike
) -> tuple[Float[np.ndarray, "..."], ...]:
    """A caller's masses and Delta N_eff, in one shape."""
    mass = own_array(mass_name, mass_ev)
    delta_n = own_array("delta_n_eff", delta_n_eff)
    try:
        return np.broadcast_arrays(mass, delta_n)
    except ValueError:
        raise InputError(
            f"{mass_name} of shape {mass.shape} and delta_n_eff of shape {delta_n.shape} "
            "do not broadcast"
        ) from None


def shipped_name(*names: Names) -> str | None:
    """The data set with a shipped table that these names amount to, if any."""
    chosen = data_sets.resolve(*names)
    return next((name for name in data_sets.DATA_SETS if data_sets.resolve(name) == chosen), None)


def marginal_likelihood(
    *names: Names, recompute: bool = False, progress: bool = True
) -> MarginalLikelihood:
    """That of some data sets or likelihoods (default: `current`).

    The named sets are shipped. Anything else, or `recompute`, needs the data files and a minute.
    """
    names = names or ("current",)
    if not recompute and (name := shipped_name(*names)):
        return MarginalLikelihood.load(SHIPPED / f"{name}.h5")
    likelihood, uniform = load(*names), qmc.Sobol(7, seed=0).random(_DRAWS)

    def row(delta_n_eff: float) -> np.ndarray:
        with jax.enable_x64(True):  # The setting is per thread.
            return np.array(
                _integrals(likelihood, _SHARES * heaviest_ev(delta_n_eff), delta_n_eff, uniform)
            )

    rows = []
    with progress_bar("Marginal likelihood", len(_DELTA_N_EFF), show=progress) as advance:
        for delta_n_eff, found in zip(_DELTA_N_EFF, in_threads(row, _DELTA_N_EFF), strict=True):
            _check(delta_n_eff, *found[1:])
            rows.append(found)
            advance(1)
    log_integrals, effective, _ = np.swapaxes(rows, 0, 1)
    provenance = cosmology_provenance(likelihood.data.sources)
    return MarginalLikelihood(
        _DELTA_N_EFF, _SHARES, log_integrals - log_integrals[0, 0], effective, provenance
    )


def _check(delta_n_eff: float, effective: np.ndarray, outside: np.ndarray) -> None:
    if not (
        is_good := (outside <= _MOST_WEIGHT_OUTSIDE) & (effective >= _FEWEST_EFFECTIVE_DRAWS)
    ).all():
        raise InputError(
            f"at Delta N_eff = {delta_n_eff:.2g}, m_eff = "
            f"{_SHARES[is_good.argmin()] * heaviest_ev(delta_n_eff):.2g} eV, "
            "these data do not hold "
            "the other parameters within the emulator's region: include Planck's high multipoles, "
            "a measure of the optical depth, and BAO"
        )


@jax.jit
def _integrals(
    likelihood: CosmologyLikelihood,
    masses_ev: Array,
    delta_n_eff: Array,
    uniform: Float[Array, "draws 7"],
) -> tuple[Array, Array, Array]:
    """At each m_eff: the log-integral, the effective draws, and the weight outside the region."""
    emulator, data = likelihood.emulator, likelihood.data

    def one(m_eff_ev: Array) -> tuple[Array, Array, Array]:
        vertex, covariance, _ = conditional_fit(emulator, data, m_eff_ev, delta_n_eff)
        # With r first, its cut is a cut on the first normal number alone.
        root = _WIDENING * jnp.linalg.cholesky(covariance[::-1, ::-1])
        log_kept = log_ndtr(vertex[6] / root[0, 0])
        normals = ndtri(uniform).at[:, 0].set(-ndtri(uniform[:, 0] * jnp.exp(log_kept)))
        others = vertex + matmul(normals, root.T)[:, ::-1]
        log_proposal = -jnp.sum(normals**2, axis=1) / 2 - jnp.log(jnp.diag(root)).sum() - log_kept

        def log_density(at: Array) -> Array:
            chi2 = jnp.sum(residuals_at(emulator, data, at, m_eff_ev, delta_n_eff) ** 2)
            cosmology = emulator.cosmology(at[:6], at[6], m_eff_ev, delta_n_eff)
            return jnp.where(is_within_priors(cosmology) & jnp.isfinite(chi2), -chi2 / 2, -jnp.inf)

        log_weights = jax.vmap(log_density)(others) - log_proposal
        shares, is_outside = (
            jax.nn.softmax(log_weights),
            jnp.linalg.norm(others[:, :6], axis=1) > MOST_OFFSET,
        )
        return jax.nn.logsumexp(log_weights), 1 / jnp.sum(shares**2), jnp.sum(shares * is_outside)

    return jax.lax.map(one, masses_ev)
