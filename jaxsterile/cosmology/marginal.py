"""The likelihood of the sterile state, with the seven other parameters integrated out.

At each node a Gauss-Newton fit gives a normal approximation, cut at r >= 0, and importance
sampling corrects it. Unlike a chain, that is as accurate far in the tail as at the peak.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtri
from jaxtyping import Array, ArrayLike, Float
from scipy import special
from scipy.interpolate import RectBivariateSpline
from scipy.stats import qmc

from jaxsterile.cosmology import data_sets
from jaxsterile.cosmology.conditional import (
    OTHERS,
    R_INDEX,
    Others,
    conditional_fit,
    cosmology_at,
    residuals_at,
)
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
_ROOTS_BELOW = np.linspace(0, _CORNER**0.5, _ROWS_BELOW, endpoint=False)
_ROOTS_ABOVE = np.linspace(_CORNER**0.5, MOST_DELTA_N_EFF**0.5, 24)
_DELTA_N_EFF = np.r_[_ROOTS_BELOW, _ROOTS_ABOVE] ** 2
_SHARES = np.linspace(0, 1, 21) ** 2
_DRAWS = 256
_WIDENING = 1.08  # Of the proposal, so that its tails cover the likelihood's.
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
        """ln L at an effective mass. It is NaN outside the emulator's region.

        Args:
            m_eff_ev: effective masses in eV.
            delta_n_eff: what the state adds to N_eff. It broadcasts with the masses.

        >>> marginal_likelihood().at_effective_mass([0.1, 1.0], 0.3).shape
        (2,)
        """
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
        """ln L at a physical mass. It is NaN outside the emulator's region.

        Args:
            m_s_ev: physical masses in eV.
            delta_n_eff: what the state adds to N_eff. It broadcasts with the masses.
            scenario: `"thermal"`, or `"dw"` for Dodelson-Widrow.

        >>> marginal_likelihood().at_mass([0.1, 1.0], 0.3, "dw").shape
        (2,)
        """
        m_s, delta_n = _states("m_s_ev", m_s_ev, delta_n_eff)
        return self.at_effective_mass(effective_mass_ev(m_s, abs(delta_n), scenario), delta_n)

    def limits(self, level: float = 0.95) -> dict[str, float]:
        """Upper limits on N_eff and on m_eff in eV, for flat priors and thermal masses to 10 eV.

        Args:
            level: the credibility, as a fraction.

        >>> round(marginal_likelihood("set2").limits(0.95)["m_eff"], 1)
        0.4
        """
        level = checked_level(level)
        fractions = np.linspace(0, 1, _LIMIT_CELLS + 1) ** 2
        delta_n_edges = MOST_DELTA_N_EFF * fractions
        m_eff_edges = MOST_M_EFF_EV * fractions
        log_density = self.at_effective_mass(
            _middles(m_eff_edges), _middles(delta_n_edges)[:, None]
        )
        log_area = np.log(np.outer(np.diff(delta_n_edges), np.diff(m_eff_edges)))
        probability = special.softmax(np.nan_to_num(log_density, nan=-np.inf) + log_area)
        delta_n_limit = cell_quantiles(probability.sum(axis=1), delta_n_edges, level)
        m_eff_limit = cell_quantiles(probability.sum(axis=0), m_eff_edges, level)
        return {"n_eff": STANDARD_N_EFF + float(delta_n_limit), "m_eff": float(m_eff_limit)}

    def __str__(self) -> str:
        limits = self.limits()
        return (
            f"{self.provenance}\n\n95% limits: N_eff < {limits['n_eff']:.2f}, "
            f"m_eff < {limits['m_eff']:.2f} eV (flat priors; thermal mass to 10 eV)"
        )

    @cached_property
    def _splines(self) -> list[RectBivariateSpline]:
        """Below the corner and above it, in the roots of Delta N_eff and of the share."""
        return [
            RectBivariateSpline(
                self.delta_n_eff[rows] ** 0.5, self.shares**0.5, self.log_likelihood[rows]
            )
            for rows in (slice(_ROWS_BELOW + 1), slice(_ROWS_BELOW, None))
        ]


def cell_quantiles(
    shares: Float[np.ndarray, " cells"],
    edges: Float[np.ndarray, " cells+1"],
    levels: float | list[float],
) -> Float[np.ndarray, "*levels"]:
    """The quantiles of a density that is constant within each cell."""
    return np.interp(levels, np.r_[0, shares.cumsum()], edges)


def _middles(edges: Float[np.ndarray, " cells+1"]) -> Float[np.ndarray, " cells"]:
    return (edges[:-1] + edges[1:]) / 2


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
    """ln L over Delta N_eff and m_eff, with the seven other parameters integrated out.

    The tables of the named data sets are shipped. Anything else needs the data files and a minute.

    Args:
        names: data sets or likelihoods, as for `load`. Default: `current`.
        recompute: whether to integrate anew where a table is shipped.
        progress: whether to show it.

    >>> import jaxsterile as js
    >>> round(js.cosmology.marginal_likelihood("set2").limits()["n_eff"], 1)
    3.9
    """
    names = names or ("current",)
    if not recompute and (name := shipped_name(*names)):
        return MarginalLikelihood.load(SHIPPED / f"{name}.h5")
    likelihood = load(*names)
    uniform = qmc.Sobol(OTHERS, seed=0).random(_DRAWS)

    def integrate_row(delta_n_eff: float) -> _Integrals:
        masses_ev = _SHARES * heaviest_ev(delta_n_eff)
        with jax.enable_x64(True):  # The setting is per thread.
            return jax.device_get(_integrals(likelihood, masses_ev, delta_n_eff, uniform))

    rows = []
    with progress_bar("Marginal likelihood", len(_DELTA_N_EFF), show=progress) as advance:
        integrated = in_threads(integrate_row, _DELTA_N_EFF)
        for delta_n_eff, row in zip(_DELTA_N_EFF, integrated, strict=True):
            _check_constrained(delta_n_eff, row)
            rows.append(row)
            advance(1)
    log_integrals = np.array([row.log_integral for row in rows])
    return MarginalLikelihood(
        delta_n_eff=_DELTA_N_EFF,
        shares=_SHARES,
        log_likelihood=log_integrals - log_integrals[0, 0],
        effective_draws=np.array([row.effective_draws for row in rows]),
        provenance=cosmology_provenance(likelihood.data.sources),
    )


class _Integrals(NamedTuple):
    """What importance sampling gives at each m_eff."""

    log_integral: Float[Array, "*masses"]
    effective_draws: Float[Array, "*masses"]
    weight_outside: Float[Array, "*masses"]
    """The share of the integral from beyond the emulator's region."""


def _check_constrained(delta_n_eff: float, row: _Integrals) -> None:
    is_inside = row.weight_outside <= _MOST_WEIGHT_OUTSIDE
    is_reliable = is_inside & (row.effective_draws >= _FEWEST_EFFECTIVE_DRAWS)
    if not is_reliable.all():
        m_eff_ev = _SHARES[is_reliable.argmin()] * heaviest_ev(delta_n_eff)
        raise InputError(
            f"at Delta N_eff = {delta_n_eff:.2g}, m_eff = {m_eff_ev:.2g} eV, these data do not "
            "hold the other parameters within the emulator's region: include Planck's high "
            "multipoles, a measure of the optical depth, and BAO"
        )


@jax.jit
def _integrals(
    likelihood: CosmologyLikelihood,
    masses_ev: Float[Array, " masses"],
    delta_n_eff: Float[Array, ""],
    uniform: Float[Array, "draws 7"],
) -> _Integrals:
    emulator, data = likelihood.emulator, likelihood.data

    def at_one_mass(m_eff_ev: Float[Array, ""]) -> _Integrals:
        vertex, covariance, _ = conditional_fit(emulator, data, m_eff_ev, delta_n_eff)
        # With r first, its cut is a cut on the first normal number alone.
        root = _WIDENING * jnp.linalg.cholesky(covariance[::-1, ::-1])
        log_kept = log_ndtr(vertex[R_INDEX] / root[0, 0])
        normals = ndtri(uniform).at[:, 0].set(-ndtri(uniform[:, 0] * jnp.exp(log_kept)))
        draws = vertex + matmul(normals, root.T)[:, ::-1]
        log_proposal = -jnp.sum(normals**2, axis=1) / 2 - jnp.log(jnp.diag(root)).sum() - log_kept

        def log_density(others: Others) -> Float[Array, ""]:
            chi2 = jnp.sum(residuals_at(emulator, data, others, m_eff_ev, delta_n_eff) ** 2)
            cosmology = cosmology_at(emulator, others, m_eff_ev, delta_n_eff)
            return jnp.where(is_within_priors(cosmology) & jnp.isfinite(chi2), -chi2 / 2, -jnp.inf)

        log_weights = jax.vmap(log_density)(draws) - log_proposal
        weights = jax.nn.softmax(log_weights)
        is_outside = jnp.linalg.norm(draws[:, :R_INDEX], axis=1) > MOST_OFFSET
        return _Integrals(
            log_integral=jax.nn.logsumexp(log_weights),
            effective_draws=1 / jnp.sum(weights**2),
            weight_outside=jnp.sum(weights, where=is_outside),
        )

    return jax.lax.map(at_one_mass, masses_ev)
