"""BICEP2's nine B-mode band powers of 2014, in the Hamimeche-Lewis approximation."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.cosmology.likelihood import Entry, Likelihood, whitening
from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.cosmology.theory import Sampling, Theory
from jaxsterile.experiments import Source
from jaxsterile.experiments.files import Release
from jaxsterile.runs.precision import matmul

_BB_AMONG_SIX_SPECTRA = slice(2, None, 6)
_SERIES_WITHIN = 1e-3


class BModes(Likelihood):
    """The measured and the fiducial band powers include the noise."""

    windows: Float[np.ndarray, "bins multipoles"]
    measured: Float[np.ndarray, " bins"]
    fiducial: Float[np.ndarray, " bins"]
    noise: Float[np.ndarray, " bins"]
    whiten: Float[np.ndarray, "bins bins"]

    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]:
        excess = self.measured / (matmul(self.windows, theory["bb"]) + self.noise) - 1
        # The root's gradient is 0 / 0 at no excess, where a series takes over.
        is_small = abs(excess) < _SERIES_WITHIN
        safe = jnp.where(is_small, 1.0, excess)
        ratio = jnp.sqrt(2 * (safe - jnp.log1p(safe))) / abs(safe)
        series = 1 - excess / 3 + 7 * excess**2 / 36
        return matmul(self.whiten, self.fiducial * excess * jnp.where(is_small, series, ratio))


def _build(sampling: Sampling) -> BModes:
    folder = Release.named("bicep2").directory
    measured, fiducial, noise = (
        np.loadtxt(folder / f"B2_3yr_likelihood_{name}.dat")[:, 3]
        for name in ("cl_hat", "fiducial", "noise")
    )
    tables = (
        np.loadtxt(folder / f"windows/B2_3yr_bpwf_bin{number + 1}_20140314.txt")
        for number in range(len(measured))
    )
    windows = np.array([table[:, 4] @ sampling.at(table[:, 0]) for table in tables])
    covariance = np.loadtxt(folder / "B2_3yr_likelihood_covmat.dat")
    whiten = whitening(covariance[_BB_AMONG_SIX_SPECTRA, _BB_AMONG_SIX_SPECTRA])
    return BModes(windows, measured, fiducial, noise, whiten)


SOURCE = Source(
    "bicep2",
    "BICEP2 2014 BB",
    "official",
    'BICEP2 Collaboration, "Detection of B-mode polarization at degree angular scales by BICEP2"',
    caveat="Its signal is now attributed to Galactic dust, which is not modelled.",
)
ENTRIES = (Entry(SOURCE, ("B modes",), _build, "bicep2"),)
