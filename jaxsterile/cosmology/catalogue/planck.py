"""Planck's temperature and polarisation spectra: plik-lite, and the low multipoles in bins."""

from functools import partial
from pathlib import Path

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg
from scipy.io import FortranFile

from jaxsterile.cosmology.likelihood import Entry, Likelihood, whitening
from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.cosmology.theory import Sampling, Theory
from jaxsterile.experiments import Source
from jaxsterile.experiments.files import Release
from jaxsterile.runs.precision import matmul

_PLIK_BINS = {"tt": 215, "te": 199, "ee": 199}
_PLIK_VERSIONS = {2015: 18, 2018: 22}
_CALIBRATION_ERROR = 0.0025  # Of the maps, so twice that of the spectra.


class BinnedSpectra(Likelihood):
    """Normal band powers. Their common calibration is profiled, in closed form."""

    windows: Float[np.ndarray, "bins multipoles"]
    data: Float[np.ndarray, " bins"]
    """Both are whitened."""
    spectra: tuple[str, ...] = eqx.field(static=True)
    calibration_error: float

    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]:
        model = matmul(self.windows, jnp.concatenate([theory[name] for name in self.spectra]))
        shift = 2 * self.calibration_error * model
        pull = matmul(shift, self.data - model) / (1 + matmul(shift, shift))
        return jnp.append(self.data - model - pull * shift, pull)


class LogNormalBins(Likelihood):
    """Each bin's mean D_l, less an offset, has a log-normal likelihood."""

    windows: dict[str, Float[np.ndarray, "bins multipoles"]]
    offset: Float[np.ndarray, " bins"]
    mu: Float[np.ndarray, " bins"]
    sigma: Float[np.ndarray, " bins"]

    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]:
        means = jnp.concatenate([matmul(self.windows[name], theory[name]) for name in ("tt", "ee")])
        # Completing the square takes in the density's factor 1 / x.
        return (jnp.log(means - self.offset) - self.mu) / self.sigma + self.sigma


def _bin_windows(
    folder: Path, suffix: str, first: int, bins: int, sampling: Sampling
) -> Float[np.ndarray, "bins multipoles"]:
    """From D_l to binned C_l."""
    low, high, weights = (
        np.loadtxt(folder / f"b{n}{suffix}.dat") for n in ("lmin", "lmax", "weight")
    )
    offsets = np.arange(int(high[bins - 1]) + 1)
    ell = first + offsets
    inside = (low[:bins, None] <= offsets) & (offsets <= high[:bins, None])
    to_c_ell = weights[offsets] * 2 * np.pi / (ell * (ell + 1))
    return np.where(inside, to_c_ell, 0) @ sampling.at(ell)


def plik_lite(
    year: int, spectra: int, sampling: Sampling, calibration_error: float = _CALIBRATION_ERROR
) -> BinnedSpectra:
    """The first `spectra` of TT, TE and EE, from l = 30."""
    folder = Release.named(f"plik_lite_{year}").directory
    version = _PLIK_VERSIONS[year]
    data = np.loadtxt(folder / f"cl_cmb_plik_v{version}.dat")[:, 1]
    with FortranFile(folder / f"c_matrix_plik_v{version}.dat") as file:
        lower = np.tril(file.read_reals("<f8").reshape(len(data), len(data)))
    counts = list(_PLIK_BINS.values())[:spectra]
    used = sum(counts)
    whiten = whitening((lower + np.tril(lower, -1).T)[:used, :used])
    windows = linalg.block_diag(*(_bin_windows(folder, "", 30, n, sampling) for n in counts))
    return BinnedSpectra(
        whiten @ windows, whiten @ data[:used], tuple(_PLIK_BINS)[:spectra], calibration_error
    )


def _gaussian_low_ell(year: int, release: str, sampling: Sampling) -> BinnedSpectra:
    folder = Release.named(release).directory
    _, data, error = np.loadtxt(folder / f"CTT_bin_low_ell_{year}.dat", unpack=True)
    windows = _bin_windows(folder, "_low_ell", 2, len(data), sampling)
    return BinnedSpectra(windows / error[:, None], data / error, ("tt",), 0.0)


def _log_normal_low_ell(sampling: Sampling) -> LogNormalBins:
    folder = Release.named("low_ell_2018").directory
    tables = {
        "tt": np.pad(np.loadtxt(folder / "lognormal_fit_2bins_TT.txt"), ((0, 0), (0, 1))),
        "ee": np.loadtxt(folder / "lognormal_fit_3bins_EE.txt"),
    }
    windows = {
        name: np.array([sampling.at(np.arange(row[0], row[1] + 1)).mean(axis=0) for row in table])
        for name, table in tables.items()
    }
    *_, mu, sigma, offset = np.concatenate(list(tables.values())).T
    return LogNormalBins(windows, offset, mu, sigma)


_PLANCK_2015 = (
    'Planck Collaboration, "Planck 2015 results. XI. CMB power spectra, likelihoods, and '
    'robustness of parameters"'
)
_PLANCK_2018 = 'Planck Collaboration, "Planck 2018 results. V. CMB power spectra and likelihoods"'
_TWO_BINS = (
    'Prince and Dunkley, "Data compression in cosmology: a compressed likelihood for Planck data"'
)
_LOG_NORMAL = (
    'Prince and Dunkley, "Compressed Python likelihood for large scale temperature and '
    'polarization from Planck"'
)
_STAND_IN = "Stands in for Planck 2013 with ACT and SPT, which have no public compressed form."

ENTRIES = (
    Entry(
        Source("plik_2018", "Planck 2018 TT, TE, EE", "official", _PLANCK_2018),
        ("the CMB at high multipoles",),
        partial(plik_lite, 2018, 3),
        "plik_lite_2018",
    ),
    Entry(
        Source("plik_2015_tt", "Planck 2015 TT", "official", _PLANCK_2015, _STAND_IN),
        ("the CMB at high multipoles",),
        partial(plik_lite, 2015, 1),
        "plik_lite_2015",
    ),
    Entry(
        Source("low_ell_2018", "Planck 2018 low-l TT, EE", "compressed", _LOG_NORMAL),
        ("the temperature at low multipoles", "the optical depth"),
        _log_normal_low_ell,
        "low_ell_2018",
    ),
    *(
        Entry(
            Source(f"low_ell_{year}_tt", f"Planck {year} low-l TT", "compressed", _TWO_BINS),
            ("the temperature at low multipoles",),
            partial(_gaussian_low_ell, year, release),
            release,
        )
        for year, release in ((2015, "low_ell_2015"), (2018, "low_ell_gaussian_2018"))
    ),
)
