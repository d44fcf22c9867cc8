"""Baryon acoustic oscillations: distances over the sound horizon."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.cosmology.likelihood import Entry, Likelihood, whitening
from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.cosmology.theory import SPEED_OF_LIGHT_KM_S, Sampling, Theory, at_redshifts
from jaxsterile.experiments import Source
from jaxsterile.experiments.files import Release
from jaxsterile.runs.precision import matmul

_KINDS = ("DM", "DH", "DV", "DA", "H")
_DR11_SOUND_HORIZON_MPC = 149.28
_DR12_SOUND_HORIZON_MPC = 147.78


class Distances(Likelihood):
    """Normal measurements of distances times `fiducial_mpc` / r_drag, or of H over that ratio."""

    redshifts: Float[np.ndarray, " values"]
    interpolation: Float[np.ndarray, "values redshifts"]
    kinds: Int[np.ndarray, " values"]
    data: Float[np.ndarray, " values"]
    whiten: Float[np.ndarray, "values values"]
    fiducial_mpc: float

    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]:
        scale = self.fiducial_mpc / theory["r_drag_mpc"]
        comoving = matmul(self.interpolation, theory["distance_mpc"]) * scale
        hubble = matmul(self.interpolation, theory["hubble"]) / scale
        radial = SPEED_OF_LIGHT_KM_S / hubble
        volume = jnp.cbrt(self.redshifts * comoving**2 * radial)
        every_kind = jnp.stack([comoving, radial, volume, comoving / (1 + self.redshifts), hubble])
        return matmul(self.whiten, self.data - every_kind[self.kinds, jnp.arange(len(self.data))])


def _distances(
    redshifts: Sequence[float] | np.ndarray,
    kinds: Sequence[str],
    data: Sequence[float] | np.ndarray,
    covariance: Float[np.ndarray, "values values"],
    fiducial_mpc: float,
) -> Distances:
    return Distances(
        redshifts=np.asarray(redshifts, float),
        interpolation=at_redshifts(np.asarray(redshifts, float)),
        kinds=np.array([_KINDS.index(kind) for kind in kinds]),
        data=np.asarray(data, float),
        whiten=whitening(covariance),
        fiducial_mpc=fiducial_mpc,
    )


def _boss_dr11(sampling: Sampling) -> Distances:
    # LOWZ, then CMASS in its anisotropic Gaussian form.
    errors = np.array([25.0, 20.0, 3.4])
    correlation = np.eye(3)
    correlation[1, 2] = correlation[2, 1] = 0.539
    return _distances(
        [0.32, 0.57, 0.57],
        ["DV", "DA", "H"],
        [1264.0, 1421.0, 96.8],
        correlation * np.outer(errors, errors),
        _DR11_SOUND_HORIZON_MPC,
    )


def _boss_dr12(sampling: Sampling) -> Distances:
    folder = Release.named("boss_dr12").directory
    redshifts, data = np.loadtxt(folder / "sdss_DR12Consensus_bao.dat", usecols=(0, 1)).T
    covariance = np.loadtxt(folder / "BAO_consensus_covtot_dM_Hz.txt")
    return _distances(redshifts, ["DM", "H"] * 3, data, covariance, _DR12_SOUND_HORIZON_MPC)


def _desi_dr2(sampling: Sampling) -> Distances:
    stem = Release.named("desi_dr2").directory / "desi_gaussian_bao_ALL_GCcomb"
    redshifts, data, labels = np.loadtxt(f"{stem}_mean.txt", str, skiprows=1).T
    kinds = [label.removesuffix("_over_rs") for label in labels]
    return _distances(redshifts, kinds, data, np.loadtxt(f"{stem}_cov.txt"), 1.0)


_BOSS = "The clustering of galaxies in the {}SDSS-III Baryon Oscillation Spectroscopic Survey"
_DR11 = (
    f'Anderson et al., "{_BOSS.format("")}: baryon acoustic oscillations in the Data Releases 10 '
    'and 11 galaxy samples"'
)
_DR12 = (
    f'Alam et al., "{_BOSS.format("completed ")}: cosmological analysis of the DR12 galaxy sample"'
)
_DESI = (
    'DESI Collaboration, "DESI DR2 results II: measurements of baryon acoustic oscillations and '
    'cosmological constraints"'
)
_MEASURES = ("BAO in overlapping volumes",)

ENTRIES = (
    Entry(Source("boss_dr11", "BOSS DR11 BAO", "official", _DR11), _MEASURES, _boss_dr11),
    Entry(
        Source("boss_dr12", "BOSS DR12 BAO", "official", _DR12), _MEASURES, _boss_dr12, "boss_dr12"
    ),
    Entry(Source("desi_dr2", "DESI DR2 BAO", "official", _DESI), _MEASURES, _desi_dr2, "desi_dr2"),
)
