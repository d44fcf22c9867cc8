"""The shipped emulator with some data: a likelihood of the nine parameters."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from importlib.metadata import version
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.cosmology import data_sets
from jaxsterile.cosmology.data_sets import DataSet, Names
from jaxsterile.cosmology.emulator import Emulator
from jaxsterile.cosmology.parameters import Cosmology, Value
from jaxsterile.cosmology.theory import AT_KNOTS, MULTIPOLES, SPECTRA, Theory
from jaxsterile.errors import InputError
from jaxsterile.experiments import Source
from jaxsterile.experiments.provenance import Provenance, device_name
from jaxsterile.physics import Space
from jaxsterile.runs.checks import checked_number, own_array
from jaxsterile.runs.precision import for_tracing, matmul
from jaxsterile.runs.results import Result

SHIPPED = Path(str(resources.files(__package__) / "shipped"))


@dataclass(frozen=True, repr=False, eq=False)
class StoredEmulator(Result, kind="emulator"):
    """An emulator's arrays, and how CAMB was run for it."""

    arrays: dict[str, np.ndarray]
    camb: dict[str, float | str]

    def __str__(self) -> str:
        return f"Emulator of CAMB: {self.camb}"


@cache
def shipped_emulator() -> Emulator:
    """The one that `scripts/train_emulator.py` made."""
    arrays = StoredEmulator.load(SHIPPED / "emulator.h5").arrays
    return Emulator(**{name: array.astype(float) for name, array in arrays.items()})


def emulate(cosmology: Cosmology) -> Theory:
    """What CAMB would predict at one point, by the shipped emulator.

    It gives the lensed `tt`, `te`, `ee` and `bb` as l (l + 1) C_l / 2 pi in uK^2, and the lensing
    potential `pp` as [l (l + 1)]^2 C_l / 2 pi, from l = 2 to 2508; the comoving `distance_mpc` and
    `hubble` in km/s/Mpc at `theory.REDSHIFTS`, from 0 to 3; `r_drag_mpc`, `sigma8` and `omega_m`.

    Args:
        cosmology: one point in the emulator's region. Use `jax.vmap` for a batch.

    >>> import jaxsterile as js
    >>> theory = js.cosmology.emulate(js.cosmology.Cosmology())
    >>> theory["tt"].shape, round(float(theory["hubble"][0]))
    ((2507,), 67)
    """
    theory = _theory(for_tracing(shipped_emulator()), _checked(cosmology))
    spline = AT_KNOTS.at(MULTIPOLES)
    return theory | {name: matmul(spline, theory[name]) for name in SPECTRA}


class CosmologyLikelihood(eqx.Module):
    """Cosmological data under the emulator. Its methods work under `jit`, `vmap` and `grad`.

    Points outside the emulator's region are refused. Traced ones cannot be, and give NaN.
    """

    emulator: Emulator
    data: DataSet

    # Equinox would make each method a pytree of arrays, which `jax.jit` cannot hash.
    __getattribute__ = object.__getattribute__

    def chi2(self, cosmology: Cosmology) -> Float[Array, ""]:
        """-2 ln L less a constant, with Planck's calibration profiled.

        Args:
            cosmology: one point in the emulator's region. Use `jax.vmap` for a batch.

        >>> round(float(load("tau_prior").chi2(Cosmology(tau=0.061, log_1e10_a_s=3.058))), 2)
        4.0
        """
        return _chi2(for_tracing(self), _checked(cosmology))

    def __repr__(self) -> str:
        parts = (f"{source.name} ({source.origin})" for source in self.data.sources)
        return f"Cosmological likelihood: {', '.join(parts)}"


def load(*names: Names) -> CosmologyLikelihood:
    """The likelihood of some cosmological data. Their files download on first use.

    Args:
        names: data sets or likelihoods, as `jaxsterile experiments` lists them. Give them one by
            one, in a list, or joined by +. No two may measure the same thing.

    >>> import jaxsterile as js
    >>> js.cosmology.load("hst+tau_prior")
    Cosmological likelihood: hst (official), tau_prior (assumed)
    """
    return CosmologyLikelihood(shipped_emulator(), data_sets.load(*names))


def cosmology_provenance(sources: tuple[Source, ...], **settings: int) -> Provenance:
    """What a result of these likelihoods under the shipped emulator records."""
    digest = hashlib.sha256(" ".join(source.name for source in sources).encode())
    digest.update(shipped_emulator().weights.astype("<f4").tobytes())
    return Provenance(
        sources=sources,
        fingerprint=digest.hexdigest()[:16],
        is_published_data=True,
        settings=settings,
        jaxsterile_version=version("jaxsterile"),
        jax_version=version("jax"),
        space=Space.without_parameters(),
        has_counts=False,
        device=device_name(),
    )


def _checked(cosmology: Cosmology) -> Cosmology:
    """One point, of floats and tracers. Without tracers it must lie in the emulator's region."""
    if not isinstance(cosmology, Cosmology):
        raise InputError(f"expected one point, as a Cosmology, but got {cosmology!r}")
    cosmology = Cosmology(*map(_checked_parameter, Cosmology._fields, cosmology))
    if any(isinstance(each, jax.core.Tracer) for each in cosmology):
        return cosmology
    with jax.core.eval_context():  # A fixed point is checked now, even within a caller's `jit`.
        conditions = _conditions(for_tracing(shipped_emulator()), cosmology)
    for condition, holds in conditions.items():
        if not holds:
            raise InputError(f"the point is outside the emulator's region, which needs {condition}")
    return cosmology


def _checked_parameter(name: str, value: Value) -> Value:
    is_traced = isinstance(value, jax.core.Tracer)
    array = jnp.asarray(value, float) if is_traced else own_array(name, value)
    if array.ndim:
        raise InputError(f"{name} must be one number: use jax.vmap for a batch of points")
    return array if is_traced else checked_number(name, value)


_conditions = jax.jit(Emulator.conditions)


@jax.jit
def _theory(emulator: Emulator, cosmology: Cosmology) -> Theory:
    is_inside = jnp.array(list(emulator.conditions(cosmology).values())).all()
    return {
        name: jnp.where(is_inside, value, jnp.nan) for name, value in emulator(cosmology).items()
    }


@jax.jit
def _chi2(likelihood: CosmologyLikelihood, cosmology: Cosmology) -> Float[Array, ""]:
    return likelihood.data.chi2(_theory(likelihood.emulator, cosmology), cosmology)
