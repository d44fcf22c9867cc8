"""Reactor rates: 26 measurements from 7 m to 1.1 km, each over the prediction of a flux model.

The flux error is common to all, so they are in effect one measurement, good to 2.3%.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Choice, Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, Stacked, reactor
from jaxsterile.physics.geometry import line_source

SOURCE = Source(
    name="reactor_rates",
    title="Reactor rates",
    origin="digitised",
    citation='The compilation of Berryman and Huber, "Sterile neutrinos and the global reactor '
    'antineutrino dataset", arXiv:2005.01756',
)

_ISOTOPES = ("U235", "U238", "Pu239", "Pu241")
_YIELDS = np.array([6.650, 10.046, 4.360, 6.018])  # Huber-Mueller, in 1e-43 cm^2 a fission.
_HIGHEST_ENERGY_MEV = 8.0


class _FluxModel(NamedTuple):
    column: int
    """Of a row's ratios."""
    errors_percent: tuple[float, ...]
    yield_factors: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    """On the yields that the column was computed with."""
    caveat: str = ""


_STRONGER = "With this flux, Giunti et al. find a weaker tension with gallium than we do."
_FLUX_MODELS = {
    "huber_mueller": _FluxModel(0, (2.093, 11.202, 2.534, 2.179)),
    "estienne_fallot": _FluxModel(1, (2.317, 11.289, 2.739, 2.386), caveat=_STRONGER),
    "hayen": _FluxModel(2, (2.095, 11.01, 2.552, 2.194)),
    # The Kurchatov Institute finds U235 5.4% too high. That U238 follows it is an assumption.
    "kurchatov": _FluxModel(
        0, (2.093, 11.202, 2.534, 2.179), (1 / 1.054, 1 / 1.054, 1.0, 1.0), _STRONGER
    ),
}
FLUX_MODEL = Choice(
    "flux_model", "huber_mueller", "{} flux", tuple(_FLUX_MODELS), ("hm", "ef", "hkss", "ki")
)
_FLUX_CORRELATION = [[1, 0, 0.935, 0.965], [0, 1, 0, 0], [0.935, 0, 1, 0.917], [0.965, 0, 0.917, 1]]


class _Row(NamedTuple):
    name: str
    power_at_m: dict[float, float]
    """The relative power of the cores at each baseline."""
    half_width_m: float
    fission_fractions: tuple[float, ...]
    ratios: tuple[float, ...]
    """To no oscillation at all: by Huber-Mueller, by Estienne-Fallot and by Hayen et al."""
    error_percent: float


# From GLoBESfit. Daya Bay and RENO are averaged over its eight bins of fuel.
_ROWS = [
    _Row("Bugey-4", {15: 1}, 1.5, (0.538, 0.078, 0.328, 0.056), (0.941, 0.979, 0.933), 1.4),
    _Row("Rovno 91", {18: 1}, 1.5, (0.614, 0.074, 0.274, 0.038), (0.939, 0.983, 0.931), 2.8),
    _Row("Bugey-3, 15 m", {15: 1}, 1.5, (0.538, 0.078, 0.328, 0.056), (0.941, 0.979, 0.933), 4.2),
    _Row("Bugey-3, 40 m", {40: 1}, 1.5, (0.538, 0.078, 0.328, 0.056), (0.947, 0.985, 0.939), 4.3),
    _Row("Bugey-3, 95 m", {95: 1}, 1.5, (0.538, 0.078, 0.328, 0.056), (0.872, 0.907, 0.864), 15.2),
    _Row("Gosgen, 38 m", {37.9: 1}, 1, (0.619, 0.067, 0.272, 0.042), (0.972, 1.013, 0.962), 5.4),
    _Row("Gosgen, 46 m", {45.9: 1}, 1, (0.584, 0.068, 0.298, 0.05), (0.984, 1.024, 0.975), 5.4),
    _Row("Gosgen, 65 m", {64.7: 1}, 1, (0.543, 0.07, 0.329, 0.058), (0.940, 0.975, 0.931), 6.7),
    _Row("ILL", {8.76: 1}, 1, (1, 0, 0, 0), (0.824, 0.881, 0.816), 9.1),
    _Row("Krasnoyarsk 87, 33 m", {32.8: 1}, 1, (1, 0, 0, 0), (0.936, 1.001, 0.927), 5),
    _Row("Krasnoyarsk 87, 92 m", {92.3: 1}, 1, (1, 0, 0, 0), (0.951, 1.018, 0.942), 20.4),
    _Row("Krasnoyarsk 94", {57: 1}, 1, (1, 0, 0, 0), (0.945, 1.011, 0.936), 4.2),
    _Row("Krasnoyarsk 99", {34: 1}, 1, (1, 0, 0, 0), (0.964, 1.032, 0.956), 3),
    _Row("Savannah River, 18 m", {18.2: 1}, 1, (1, 0, 0, 0), (0.917, 0.981, 0.908), 2.8),
    _Row("Savannah River, 24 m", {23.8: 1}, 1, (1, 0, 0, 0), (0.978, 1.047, 0.969), 2.9),
    _Row("Rovno 88 1I", {18: 1}, 0.5, (0.607, 0.074, 0.277, 0.042), (0.905, 0.946, 0.897), 6.4),
    _Row("Rovno 88 2I", {18: 1}, 0.5, (0.603, 0.076, 0.276, 0.045), (0.969, 1.012, 0.959), 6.4),
    _Row("Rovno 88 1S", {18: 1}, 0.5, (0.606, 0.074, 0.277, 0.043), (0.960, 1.003, 0.951), 7.3),
    _Row("Rovno 88 2S, 25 m", {25: 1}, 0.5,
         (0.557, 0.076, 0.313, 0.054), (1.018, 1.060, 1.008), 7.3),
    _Row("Rovno 88 2S, 18 m", {18: 1}, 0.5,
         (0.606, 0.074, 0.274, 0.046), (0.930, 0.971, 0.921), 6.8),
    _Row("Nucifer", {7.21: 1}, 1.5, (0.926, 0.008, 0.061, 0.005), (1.046, 1.115, 1.036), 10.7),
    _Row("Palo Verde", {750: 373, 890: 706}, 2,
         (0.6, 0.07, 0.27, 0.06), (0.971, 1.014, 0.963), 5.4),
    _Row("Double Chooz", {355: 1, 469: 1}, 2,
         (0.52, 0.087, 0.333, 0.06), (0.934, 0.969, 0.926), 0.97),
    _Row("Chooz", {998: 8557, 1115: 12716}, 2,
         (0.496, 0.087, 0.351, 0.066), (0.976, 1.013, 0.968), 3.2),
    _Row("Daya Bay", {365: 2, 505: 4, 860: 2, 1330: 4}, 2,
         (0.566, 0.076, 0.303, 0.055), (0.939, 0.979, 0.931), 1.52),
    _Row("RENO", {433: 1}, 2, (0.573, 0.074, 0.298, 0.055), (0.936, 0.976, 0.927), 2.12),
]  # fmt: skip
# The error that any row of one set shares with any other row of a second set, counted from 1.
_SHARED_ERRORS_PERCENT = [
    ((1, 2), (1, 2), 1.4),
    ((3, 4, 5), (3, 4, 5), 4.0),
    ((6, 7, 8), (6, 7, 8), 2.0),
    ((6, 7, 8), (9,), 3.8),
    ((10, 11), (10, 11), 4.1),
    ((16, 17), (16, 17), 3.1),
    ((18, 19, 20), (18, 19, 20), 3.1),
    ((16, 17), (18, 19, 20), 2.2),
]


def _covariance() -> Float[np.ndarray, "rows rows"]:
    errors_percent = np.zeros((len(_ROWS), len(_ROWS)))
    for first, second, shared in _SHARED_ERRORS_PERCENT:
        for i, j in itertools.product(first, second):
            errors_percent[i - 1, j - 1] = errors_percent[j - 1, i - 1] = shared
    np.fill_diagonal(errors_percent, [row.error_percent for row in _ROWS])
    return (errors_percent / 100) ** 2


def _exposure(row: _Row) -> Independent:
    cores = LogHistogram.stack([line_source(at_m, row.half_width_m) for at_m in row.power_at_m])
    fuel = dict(zip(_ISOTOPES, row.fission_fractions, strict=True))
    energies = LogHistogram.from_density(
        lambda energy_mev: reactor.ibd_spectrum(energy_mev, fuel),
        reactor.LOWEST_ENERGY_MEV,
        _HIGHEST_ENERGY_MEV,
    )
    return Independent(cores.mix(np.array([[*row.power_at_m.values()]])), energies)


def _build(options: Options) -> Measurement:
    model = _FLUX_MODELS[options[FLUX_MODEL]]
    events = np.array([row.fission_fractions for row in _ROWS]) * _YIELDS
    shares = events / events.sum(axis=1, keepdims=True)
    ratios = np.array([row.ratios[model.column] for row in _ROWS]) / (shares @ model.yield_factors)

    oscillation = AveragedOscillation.over(Stacked(list(map(_exposure, _ROWS))))
    by_isotope = oscillation.known_probability("ee")[:, None] * shares * model.errors_percent / 100
    # Each isotope's pull also moves the later ones, as far as they are correlated with it.
    shifts = by_isotope @ linalg.cholesky(_FLUX_CORRELATION, lower=True)
    names = tuple(row.name for row in _ROWS)
    return Measurement(
        source=replace(SOURCE, caveat=model.caveat),
        panels=(Panel("", "", "Rate / the flux model's", names=names),),
        observed=ratios,
        covariance=_covariance(),
        prediction=Rate(np.ones(len(_ROWS)), oscillation.with_known("ee", is_divided_out=False)),
        pulls=tuple(
            Pull(f"reactor_flux_{isotope}", shift)
            for isotope, shift in zip(_ISOTOPES, shifts.T, strict=True)
        ),
    )


ENTRY = Entry(
    SOURCE,
    bins=26,
    groups=("reactor", "nue", "builtin", "all"),
    position=42,
    build=_build,
    settings=(FLUX_MODEL,),
)
