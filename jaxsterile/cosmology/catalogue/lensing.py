"""Planck's 2018 lensing potential, marginalised over the primary spectra."""

from pathlib import Path

import numpy as np
from jaxtyping import Array, Float

from jaxsterile.cosmology.likelihood import Entry, Likelihood, whitening
from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.cosmology.theory import Sampling, Theory
from jaxsterile.experiments import Source
from jaxsterile.experiments.files import Release
from jaxsterile.runs.precision import matmul

_STEM = "smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8"


class Lensing(Likelihood):
    """Nine normal band powers, whitened."""

    windows: Float[np.ndarray, "bins multipoles"]
    data: Float[np.ndarray, " bins"]

    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]:
        return self.data - matmul(self.windows, theory["pp"])


def _window(path: Path, sampling: Sampling) -> Float[np.ndarray, " multipoles"]:
    ell, weight = np.loadtxt(path, unpack=True)
    return weight @ sampling.at(ell)


def _build(sampling: Sampling) -> Lensing:
    stem = Release.named("lensing_2018").directory / _STEM
    data = np.loadtxt(f"{stem}_bandpowers.dat")[:, 4]
    data += np.loadtxt(f"{stem}_CMBmarged_lensing_fiducial_correction.dat")[:, 1]
    folders = Path(f"{stem}_window"), Path(f"{stem}_CMBmarged_lens_delta_window")
    windows = [
        sum(_window(folder / f"window{number + 1}.dat", sampling) for folder in folders)
        for number in range(len(data))
    ]
    whiten = whitening(np.loadtxt(f"{stem}_CMBmarged_cov.dat"))
    return Lensing(whiten @ np.array(windows), whiten @ data)


_CITATION = 'Planck Collaboration, "Planck 2018 results. VIII. Gravitational lensing"'
ENTRIES = (
    Entry(
        Source("lensing_2018", "Planck 2018 lensing", "official", _CITATION),
        ("lensing",),
        _build,
        "lensing_2018",
    ),
)
