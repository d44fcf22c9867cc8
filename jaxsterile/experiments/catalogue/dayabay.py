"""Daya Bay: the full data set in three halls, from the collaboration's own package.

A free factor in each energy bin, common to the halls, removes the flux model. theta13 is free too,
and the atmospheric splitting has a prior. All three enter linearly.
"""

import bz2
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Rate, check_dm2_is_above
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import (
    AveragedOscillation,
    Independent,
    LogHistogram,
    Physics,
    Stacked,
    reactor,
)
from jaxsterile.physics.geometry import point_sources
from jaxsterile.physics.known import KNOWN, ThreeFlavours, known_departure

SOURCE = Source(
    name="dayabay",
    title="Daya Bay",
    origin="official",
    citation='An et al., "Precision measurement of reactor antineutrino oscillation at '
    'kilometer-scale baselines by Daya Bay", Phys. Rev. Lett. 130, 161802 (2023); and "Full data '
    'release of the Daya Bay reactor neutrino experiment", doi:10.5281/zenodo.17587229',
    caveat="Above 0.3 eV^2 its limit rests on an assumed size of the cores.",
)

# The release's constants.
_HALLS = {
    "Hall 1": ("AD11", "AD12"),
    "Hall 2": ("AD21", "AD22"),
    "Hall 3": ("AD31", "AD32", "AD33", "AD34"),
}
_PROTONS = {
    "AD11": 0.99705, "AD12": 0.99835, "AD21": 0.99455, "AD22": 0.99720,
    "AD31": 0.99585, "AD32": 0.99945, "AD33": 0.99460, "AD34": 0.99655,
}  # fmt: skip
_NOMINAL_PROTONS = 1.4338e30
_EFFICIENCY = 0.80252
_PERIODS = (6, 8, 7)  # They are named by their number of detectors.
_FISSION_FRACTIONS = {"U235": 0.563452, "U238": 0.07593, "Pu239": 0.304785, "Pu241": 0.055834}
_EDGES_MEV = np.r_[0.7, 1.3 + 0.25 * np.arange(25), 12.0]
_FINE_MEV = 0.05
_EFFICIENCY_ERROR = 0.001063
_ENERGY_SCALE_ERROR = 0.002
_EFFICIENCY_SCALE_CORRELATION = 0.545
_ACCIDENTALS_ERROR = 0.01

# Assumed.
_CORE_SPREAD_M = 1.5
_REACTOR_ERROR = 0.008  # The release's 0.5% on the power, with the fuel and the spent fuel.
DM2_32_ERROR_EV2 = 6e-5

SIN2_THETA13_STEP = 1e-4
"""What the last free template stands for."""

_LOWEST_DM2_EV2 = 0.01
_SECONDS_A_DAY = 86_400
_CM2_A_M2 = 1e4

Spectra = Float[np.ndarray, " bins"]
"""Those of the three halls, one after the other."""


class _Detector(NamedTuple):
    name: str
    hall: str
    baselines_m: list[float]
    neutrinos: Float[np.ndarray, " cores"]
    """Those that each core emitted during its live time, times its protons and efficiency."""

    def baselines(self) -> LogHistogram:
        """The weights add up to the events per cm^2 of cross section."""
        powers = (self.neutrinos / (4 * np.pi * _CM2_A_M2)).tolist()
        return point_sources(self.baselines_m, powers, _CORE_SPREAD_M)


class _NearAndFar(Rate):
    def under(self, physics: Physics) -> Self:
        check_dm2_is_above(physics, _LOWEST_DM2_EV2, "a lighter state mimics theta13")
        return super().under(physics)


def _folder(form: str = "npz") -> Path:
    import dayabay_data_official

    return dayabay_data_official.get_path_data(form)


def _arrays(stem: str) -> dict[str, np.ndarray]:
    with np.load(_folder() / f"{stem}.npz") as file:
        return dict(file)


def _detectors(days: dict[str, np.ndarray]) -> list[_Detector]:
    import yaml

    text = (_folder() / "parameters" / "baselines.yaml").read_text(encoding="utf-8")
    baselines_m = yaml.safe_load(text)["parameters"]["baseline"]
    weeks = _arrays("neutrino_rate")
    found = []
    for hall, names in _HALLS.items():
        for name in names:
            week = days[name]["day"] // 7
            per_s = np.array(
                [weeks[core]["neutrino_rate_per_s"][week] for core in baselines_m[name]]
            )
            target = _EFFICIENCY * _NOMINAL_PROTONS * _PROTONS[name]
            neutrinos = target * per_s @ days[name]["eff_livetime"]
            found.append(_Detector(name, hall, list(baselines_m[name].values()), neutrinos))
    return found


def _energies(energy_scale: float = 1.0) -> LogHistogram:
    """The true energies of each bin. The weights are cross sections in cm^2 for one neutrino."""
    tables = _arrays("reactor_antineutrino_spectra_hm")
    curve = _arrays("detector_lsnl_curves")["nominal"]
    in_acrylic = _arrays("detector_iav_matrix")["iav_matrix"]
    fine_mev = _FINE_MEV * (np.arange(len(in_acrylic)) + 0.5)
    visible_mev = energy_scale * fine_mev * np.interp(fine_mev, curve["E_MeV"], curve["f"])
    sigma_mev = np.sqrt((0.016 * visible_mev) ** 2 + 0.081**2 * visible_mev + 0.026**2)
    from_deposit = reactor.gaussian_response(_EDGES_MEV, visible_mev, sigma_mev) @ in_acrylic

    def flux(energy_mev: reactor.Spectrum) -> reactor.Spectrum:
        logs = (
            (share, np.interp(energy_mev, tables[name]["E_MeV"], np.log(tables[name]["N_density"])))
            for name, share in _FISSION_FRACTIONS.items()
        )
        return np.sum([share * np.exp(log) for share, log in logs], axis=0)

    def events(energy_mev: reactor.Spectrum) -> Float[np.ndarray, "bins energies"]:
        recoil_mev = (energy_mev * (energy_mev - 1.293) + 0.705) / 938.92
        deposit_mev = energy_mev - reactor.PROMPT_OFFSET_MEV - recoil_mev
        response = np.array([np.interp(deposit_mev, fine_mev, row) for row in from_deposit])
        return response * flux(energy_mev) * reactor.ibd_cross_section_cm2(energy_mev)

    ends_mev = reactor.LOWEST_ENERGY_MEV, _EDGES_MEV[-1]
    (emitted,) = LogHistogram.from_density(flux, *ends_mev).totals
    return LogHistogram.from_density(lambda at_mev: events(at_mev) / emitted, *ends_mev)


def _in_hall(hall: str, spectrum: Float[np.ndarray, " energies"]) -> Spectra:
    return np.kron([hall == each for each in _HALLS], spectrum)


def _rebinned(hall: str, fine: np.ndarray) -> Spectra:
    starts = np.round(_EDGES_MEV[:-1] / _FINE_MEV).astype(int)
    return _in_hall(hall, np.add.reduceat(fine["N"], starts))


def _background_rates_per_day(period: int) -> dict[str, dict[str, float]]:
    """By the row's label, and then by detector. The same table as an array would need pickle."""
    stem = "dayabay_background_rates"
    path = _folder("tsv") / "dayabay_dataset" / f"{stem}.tsv" / f"{stem}_{period}AD.tsv.bz2"
    with bz2.open(path, "rt", encoding="utf-8") as file:
        (_, *names), *rows = (line.split() for line in file)
    return {label: dict(zip(names, map(float, values), strict=True)) for label, *values in rows}


def _counts(
    detectors: list[_Detector], days: dict[str, np.ndarray]
) -> tuple[Spectra, Spectra, dict[str, Spectra]]:
    """The candidates, the background, and how each of its pulls shifts that."""
    candidates, background = np.zeros((2, ENTRY.bins))
    shifts: dict[str, Spectra] = defaultdict(lambda: np.zeros(ENTRY.bins))
    for period in _PERIODS:
        spectra = _arrays(f"dayabay_dataset/dayabay_ibd_spectra_{period}AD")
        shapes = _arrays(f"dayabay_dataset/dayabay_background_spectra_{period}AD")
        rates = _background_rates_per_day(period)
        for name, hall, *_ in detectors:
            if f"ibd_spectrum_{name}" not in spectra:
                continue
            candidates += _rebinned(hall, spectra[f"ibd_spectrum_{name}"])
            own = days[name][days[name]["n_det"] == period]
            live_days = own["eff_livetime"] / _SECONDS_A_DAY
            place = hall.lower().replace(" ", "")
            pulls = {
                "accidentals": f"accidentals_{name}",
                "alpha_neutron": f"alpha_neutron_{name}",
                "lithium_helium": f"lithium_helium_{place}",
                "fast_neutrons": f"fast_neutrons_{place}",
                "amc": "amc",
            }
            for kind, pull in pulls.items():
                events = rates[f"{kind}_rate"][name] * live_days.sum()
                error = rates[f"{kind}_uncertainty"][name] * live_days.sum()
                if kind == "accidentals":
                    events = own["rate_accidentals"] @ live_days
                    error = _ACCIDENTALS_ERROR * events
                shape = _rebinned(hall, shapes[f"spectrum_shape_{kind}_{name}"])
                background += events * shape
                shifts[pull] += error * shape
    return candidates, background, shifts


def _signal(exposure: Independent | Stacked, light: ThreeFlavours = KNOWN) -> np.ndarray:
    """The events with three flavours."""
    return exposure.l_over_e().totals * (1 + known_departure("ee", exposure, light))


def _halls(detectors: list[_Detector], energies: LogHistogram) -> Stacked:
    each = LogHistogram.stack([detector.baselines() for detector in detectors])
    rows = ([[detector.hall == hall for detector in detectors]] for hall in _HALLS)
    return Stacked([Independent(each.mix(np.array(row)), energies) for row in rows])


def _signal_shifts(detectors: list[_Detector], energies: LogHistogram) -> dict[str, Spectra]:
    """How the pulls of the detectors and of the cores shift the signal."""
    shifts: dict[str, Spectra] = {}
    stretched = _energies(1 + _ENERGY_SCALE_ERROR)
    for detector in detectors:
        nominal, moved = (
            _in_hall(detector.hall, _signal(Independent(detector.baselines(), each)))
            for each in (energies, stretched)
        )
        by_efficiency = _EFFICIENCY_ERROR * nominal
        shared = _EFFICIENCY_SCALE_CORRELATION
        shifts[f"energy_scale_{detector.name}"] = moved - nominal + shared * by_efficiency
        shifts[f"efficiency_{detector.name}"] = np.sqrt(1 - shared**2) * by_efficiency
    for core, is_lit in enumerate(np.eye(len(detectors[0].neutrinos)), start=1):
        alone = [each._replace(neutrinos=each.neutrinos * is_lit) for each in detectors]
        shifts[f"core_{core}"] = _REACTOR_ERROR * _signal(_halls(alone, energies))
    return shifts


def _build(options: Options) -> Measurement:
    days = _arrays("dayabay_dataset/dayabay_daily_detector_data")
    detectors, energies = _detectors(days), _energies()
    candidates, background, shifts = _counts(detectors, days)
    exposure = _halls(detectors, energies)

    # The free factors start from the values that fit three flavours, so that they stay linear.
    signal = _signal(exposure)
    in_energy_bin = np.tile(np.eye(len(_EDGES_MEV) - 1), len(_HALLS))
    factors = in_energy_bin.T @ (
        in_energy_bin @ (candidates - background) / (in_energy_bin @ signal)
    )
    shifts |= {name: factors * shift for name, shift in _signal_shifts(detectors, energies).items()}

    heavier = KNOWN._replace(dm2_32_ev2=KNOWN.dm2_32_ev2 + DM2_32_ERROR_EV2)
    more_mixed = KNOWN._replace(sin2_theta13=KNOWN.sin2_theta13 + SIN2_THETA13_STEP)
    shifts["dm2_32"] = factors * (_signal(exposure, heavier) - signal)
    by_theta13 = factors * (_signal(exposure, more_mixed) - signal)
    oscillation = AveragedOscillation.over(exposure).with_known("ee", is_divided_out=True)
    return Measurement(
        source=SOURCE,
        panels=tuple(
            Panel.between(hall, "Prompt energy [MeV]", "Candidates", _EDGES_MEV) for hall in _HALLS
        ),
        observed=candidates,
        covariance=np.diag(factors * signal + background),
        prediction=_NearAndFar(factors * signal, oscillation, "ee", background),
        pulls=tuple(Pull(f"dayabay_{name}", shift) for name, shift in shifts.items()),
        free_templates=np.vstack([in_energy_bin * factors * signal, by_theta13]),
    )


ENTRY = Entry(
    SOURCE, bins=78, groups=("reactor", "nue", "builtin", "all"), position=46, build=_build
)
