"""CAMB's predictions as a polynomial, fitted by least squares.

The six standard parameters enter as their offsets from a ridge, which follows the best fit as the
sterile state changes. Every term with that state is proportional to Delta N_eff, so the model
without it is nested exactly.
"""

import itertools
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.cosmology.parameters import NEUTRINO_DENSITY_EV, Cosmology, Value, effective_mass_ev
from jaxsterile.cosmology.theory import KNOTS, MULTIPOLES, REDSHIFTS, SPECTRA, Theory
from jaxsterile.runs.precision import matmul

MOST_DELTA_N_EFF = 2.0
MOST_M_EFF_EV = 3.0
MOST_THERMAL_MASS_EV = 10.0
MOST_R = 1.0
MOST_OFFSET = 7.0
"""The distance from the ridge, in standard deviations of the training runs."""

_SLOWEST_EV = 60.0  # m_eff / Delta N_eff beyond which the state is cold matter.
_TENSOR_SPECTRA = SPECTRA[:4]
_OUTPUT_SIZES = dict.fromkeys(SPECTRA, len(KNOTS)) | {
    "distance_mpc": len(REDSHIFTS) - 1,
    "hubble": len(REDSHIFTS),
    "r_drag_mpc": 1,
    "sigma8": 1,
    "omega_m": 1,
}
_TAU_INDEX = 3

_Terms = tuple[Float[Array, " terms"], Int[np.ndarray, " terms"]]
"""A polynomial's terms, and roughly the order of smallness of each."""


class Emulator(eqx.Module):
    """A differentiable stand-in for CAMB, at the knots of `theory.KNOTS`."""

    ridge: Float[np.ndarray, "ridge_terms 6"]
    spread: Float[np.ndarray, "6 6"]
    """The Cholesky factor of the runs' covariance about the ridge."""
    weights: Float[np.ndarray, "terms outputs"]
    tensor_weights: Float[np.ndarray, "tensor_terms tensor_outputs"]

    @classmethod
    def through(
        cls,
        cosmologies: Sequence[Cosmology],
        scalars: Sequence[Theory],
        tensors: Sequence[Theory],
        importance: Float[np.ndarray, " runs"],
    ) -> Self:
        """The fit to runs of CAMB, under `jax.enable_x64`. Those with r > 0 give the tensors."""
        points = Cosmology(*np.array(cosmologies).T)
        ridge_terms = jax.vmap(_ridge_terms)(points)
        standard = jax.vmap(_standard)(points)
        ridge = np.linalg.lstsq(ridge_terms, standard)[0]
        spread = np.linalg.cholesky(np.cov(standard - matmul(ridge_terms, ridge), rowvar=False))
        unweighted = cls(ridge, spread, np.zeros((0, 0)), np.zeros((0, 0)))

        terms, degrees = jax.vmap(unweighted._terms)(points)
        outputs = np.array([_packed(theory) for theory in scalars])
        has_tensors = np.flatnonzero(points.r > 0).tolist()
        tensor_outputs = [
            _at_knots(tensors[i], _TENSOR_SPECTRA) / _tensor_scale(cosmologies[i])
            for i in has_tensors
        ]
        tensor_terms, tensor_degrees = jax.vmap(unweighted._tensor_terms)(points)
        return cls(
            ridge,
            spread,
            _regression(terms, degrees[0], outputs, importance),
            _regression(
                np.asarray(tensor_terms)[has_tensors],
                tensor_degrees[0],
                np.array(tensor_outputs),
                importance[has_tensors],
            ),
        )

    def __call__(self, cosmology: Cosmology) -> Theory:
        """The theory at one point, unchecked."""
        flat = matmul(self._terms(cosmology)[0], self.weights)
        raw = dict(zip(_OUTPUT_SIZES, _split(flat, list(_OUTPUT_SIZES.values())), strict=True))
        theory: Theory = {name: jnp.exp(values).squeeze() for name, values in raw.items()}
        theory["te"] = raw["te"] * jnp.sqrt(theory["tt"] * theory["ee"])
        theory["distance_mpc"] = jnp.pad(theory["distance_mpc"], (1, 0))
        tensors = matmul(self._tensor_terms(cosmology)[0], self.tensor_weights)
        tensors *= _tensor_scale(cosmology)
        for name, added in zip(_TENSOR_SPECTRA, tensors.reshape(4, -1), strict=True):
            theory[name] += added
        return theory

    def offsets(self, cosmology: Cosmology) -> Float[Array, " 6"]:
        """The standard parameters' distance from the ridge, whitened."""
        shift = _standard(cosmology) - matmul(_ridge_terms(cosmology), self.ridge)
        return jax.scipy.linalg.solve_triangular(self.spread, shift, lower=True)

    def cosmology(
        self, offsets: Float[Array, " 6"], r: Value, m_eff_ev: Value, delta_n_eff: Value
    ) -> Cosmology:
        """The inverse of `offsets`. It shears the parameters, so flat priors stay flat."""
        sterile = Cosmology(r=r, m_eff_ev=m_eff_ev, delta_n_eff=delta_n_eff)
        on_ridge = matmul(_ridge_terms(sterile), self.ridge)
        omega_b, cold, theta, tau, damped, n_s = on_ridge + matmul(self.spread, offsets)
        omega_c = cold - _cold_share(sterile)
        return Cosmology(
            omega_b, omega_c, theta, tau, damped + 2 * tau, n_s, r, m_eff_ev, delta_n_eff
        )

    def conditions(self, cosmology: Cosmology) -> dict[str, Bool[Array, ""]]:
        """What a point must satisfy to lie in the training region."""
        r, m_eff, delta_n = map(jnp.asarray, cosmology[6:])
        heaviest = effective_mass_ev(MOST_THERMAL_MASS_EV * (1 + 1e-6), delta_n)
        is_near_ridge = jnp.sum(self.offsets(cosmology) ** 2) <= MOST_OFFSET**2

        def from_zero_to(most: float, value: Array) -> Bool[Array, ""]:
            return (value >= 0) & (value <= most)

        return {
            f"delta_n_eff from 0 to {MOST_DELTA_N_EFF:g}": from_zero_to(MOST_DELTA_N_EFF, delta_n),
            f"m_eff_ev from 0 to {MOST_M_EFF_EV:g}": from_zero_to(MOST_M_EFF_EV, m_eff),
            f"a thermal mass of at most {MOST_THERMAL_MASS_EV:g} eV": m_eff <= heaviest,
            f"r from 0 to {MOST_R:g}": from_zero_to(MOST_R, r),
            "the six standard parameters near values that fit Planck": is_near_ridge,
        }

    def _terms(self, cosmology: Cosmology) -> _Terms:
        """Those of the scalar theory, in the offsets u and the size w of the sterile effect."""
        u = self.offsets(cosmology) / 3
        pairs = _monomials(u, 2)
        log_tau = jnp.log(jnp.maximum(cosmology.tau, 0.005) / 0.08)
        w, chebyshev = _sterile_terms(cosmology)
        return _with_degrees(
            (0, jnp.ones(1)),
            (1, u),
            (2, pairs),
            (3, _monomials(u, 3)),
            (1, log_tau[None]),  # Polarisation at low multipoles goes as a power of tau.
            (3, jnp.append(log_tau ** jnp.arange(2, 4), u * log_tau)),
            (1, w * chebyshev),
            (2, w**2 * chebyshev[:8]),
            (2, w**3 * chebyshev[:5]),
            (3, w**4 * chebyshev[:3]),
            (2, jnp.outer(u, w * chebyshev[:5])),
            (3, jnp.outer(u, w**2 * chebyshev[:3])),
            (3, jnp.outer(pairs, w * chebyshev[:2])),
        )

    def _tensor_terms(self, cosmology: Cosmology) -> _Terms:
        u = self.offsets(cosmology) / 3
        r = jnp.asarray(cosmology.r)
        w, chebyshev = _sterile_terms(cosmology)
        return _with_degrees(
            (0, jnp.ones(1)),
            (1, jnp.append(u, r)),
            (1, w * chebyshev[:3]),
            (2, jnp.array([r**2, r * u[_TAU_INDEX], r * w, w**2, w * u[_TAU_INDEX]])),
            (2, ((jnp.asarray(cosmology.tau) - 0.07) / 0.05) ** jnp.arange(2, 4)),
        )


def heaviest_ev(delta_n_eff: Value) -> Float[Array, "*batch"] | Float[np.ndarray, "*batch"]:
    """The largest m_eff of the region."""
    thermal = effective_mass_ev(MOST_THERMAL_MASS_EV, delta_n_eff)
    if isinstance(thermal, jax.Array):
        return jnp.minimum(thermal, MOST_M_EFF_EV)
    return np.minimum(thermal, MOST_M_EFF_EV)


def _monomials(u: Float[Array, " 6"], degree: int) -> Float[Array, " monomials"]:
    """Every product of `degree` factors from u."""
    # Made anew for each trace: JAX ties a NumPy array to the precision at which it first met it.
    factors = np.array(list(itertools.combinations_with_replacement(range(len(u)), degree)))
    return u[factors].prod(axis=1)


def _velocity_mass_ev(cosmology: Cosmology) -> Array:
    """m_eff / Delta N_eff, which sets when the state slows down."""
    delta_n = cosmology.delta_n_eff
    return jnp.minimum(cosmology.m_eff_ev / jnp.where(delta_n > 0, delta_n, 1), _SLOWEST_EV)


def _cold_share(cosmology: Cosmology) -> Value:
    """The part of Omega_s h^2 that the CMB takes for cold matter."""
    mass_ev = _velocity_mass_ev(cosmology)
    return cosmology.m_eff_ev / NEUTRINO_DENSITY_EV * mass_ev / (mass_ev + 5)


def _standard(cosmology: Cosmology) -> Float[Array, " 6"]:
    """The six parameters, in the combinations that the CMB measures."""
    omega_b, omega_c, theta, tau, log_a_s, n_s = cosmology[:6]
    return jnp.array(
        [omega_b, omega_c + _cold_share(cosmology), theta, tau, log_a_s - 2 * tau, n_s]
    )


def _sterile_terms(cosmology: Cosmology) -> tuple[Array, Float[Array, " 11"]]:
    """The size of the state's effect, and Chebyshev polynomials in the logarithm of its mass."""
    mass_ev = _velocity_mass_ev(cosmology)
    s = 2 * jnp.log1p(mass_ev / 0.7) / np.log1p(_SLOWEST_EV / 0.7) - 1
    chebyshev = [jnp.ones_like(s), s]
    while len(chebyshev) < 11:
        chebyshev.append(2 * s * chebyshev[-1] - chebyshev[-2])
    return cosmology.delta_n_eff * jnp.sqrt(1 + mass_ev / 3) / 2, jnp.array(chebyshev)


def _ridge_terms(cosmology: Cosmology) -> Float[Array, " ridge_terms"]:
    w, chebyshev = _sterile_terms(cosmology)
    return jnp.concatenate([jnp.ones(1), w * chebyshev[:5], w**2 * chebyshev[:2]])


def _tensor_scale(cosmology: Cosmology) -> Value:
    return cosmology.r * jnp.exp(cosmology.log_1e10_a_s - 2 * cosmology.tau - 3)


def _with_degrees(*groups: tuple[int, Array]) -> _Terms:
    degrees = np.concatenate([np.full(terms.size, degree) for degree, terms in groups])
    return jnp.concatenate([terms.ravel() for _, terms in groups]), degrees


def _split(flat: Array, sizes: list[int]) -> list[Array]:
    return jnp.split(flat, np.cumsum(sizes)[:-1])


def _at_knots(theory: Theory, names: Sequence[str]) -> Float[np.ndarray, " values"]:
    return np.concatenate([theory[name][KNOTS - MULTIPOLES[0]] for name in names])


def _packed(theory: Theory) -> Float[np.ndarray, " outputs"]:
    """Logarithms, but for TE, which is taken as a correlation."""
    values = theory | {
        "te": np.exp(theory["te"] / np.sqrt(theory["tt"] * theory["ee"])),
        "distance_mpc": theory["distance_mpc"][1:],
    }
    others = (np.ravel(values[name]) for name in _OUTPUT_SIZES if name not in SPECTRA)
    return np.log(np.concatenate([_at_knots(values, SPECTRA), *others]))


def _regression(
    terms: Float[Array, "runs terms"] | Float[np.ndarray, "runs terms"],
    degrees: Int[np.ndarray, " terms"],
    outputs: Float[np.ndarray, "runs outputs"],
    importance: Float[np.ndarray, " runs"],
) -> Float[np.ndarray, "terms outputs"]:
    """Least squares. Third-order terms are held at zero until there are runs enough for them."""
    has_runs_enough = len(terms) > 1.8 * len(degrees)
    penalty_by_degree = np.array([0, 1e-5, 1e-3, 1e-3 if has_runs_enough else 1e3])
    penalty = np.diag(penalty_by_degree[np.asarray(degrees)])
    left = np.vstack([np.asarray(terms) * importance[:, None], penalty])
    right = np.vstack([outputs * importance[:, None], np.zeros((len(penalty), outputs.shape[1]))])
    return np.linalg.lstsq(left, right)[0]
