"""Measurements of one number: the Hubble constant, cluster counts and the optical depth."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsterile.cosmology.likelihood import Entry, Likelihood
from jaxsterile.cosmology.parameters import Cosmology, Value
from jaxsterile.cosmology.theory import Theory
from jaxsterile.experiments import Source


class Number(Likelihood):
    """A normal measurement."""

    prediction: Callable[[Theory, Cosmology], Value] = eqx.field(static=True)
    value: float
    error: float

    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]:
        return jnp.atleast_1d((self.value - self.prediction(theory, cosmology)) / self.error)


_HUBBLE = Number(lambda theory, _: theory["hubble"][0], 73.8, 2.4)
_CLUSTERS = Number(
    lambda theory, _: theory["sigma8"] * (theory["omega_m"] / 0.27) ** 0.3, 0.782, 0.010
)
_OPTICAL_DEPTH = Number(lambda _, cosmology: cosmology.tau, 0.089, 0.014)

ENTRIES = (
    Entry(
        Source(
            "hst",
            "HST H0 = 73.8 +- 2.4",
            "official",
            'Riess et al., "A 3% solution: determination of the Hubble constant with the Hubble '
            'Space Telescope and Wide Field Camera 3"',
        ),
        ("the Hubble constant",),
        lambda _: _HUBBLE,
    ),
    Entry(
        Source(
            "sz_clusters",
            "Planck 2013 SZ clusters",
            "official",
            'Planck Collaboration, "Planck 2013 results. XX. Cosmology from Sunyaev-Zeldovich '
            'cluster counts"',
        ),
        ("cluster counts",),
        lambda _: _CLUSTERS,
    ),
    Entry(
        Source(
            "tau_prior",
            "tau = 0.089 +- 0.014",
            "assumed",
            'after Hinshaw et al., "Nine-year Wilkinson Microwave Anisotropy Probe (WMAP) '
            'observations: cosmological parameter results"',
            caveat="Stands in for WMAP's polarisation. The value is not checked against the paper.",
        ),
        ("the optical depth",),
        lambda _: _OPTICAL_DEPTH,
    ),
)
