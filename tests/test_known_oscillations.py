"""The oscillations of the three light states, against the amplitudes of all four."""

import numpy as np
import pytest
from scipy import special

import jaxsterile as js
from jaxsterile.experiments.predictions import ChannelRates, Ratio
from jaxsterile.experiments.registry import entries
from jaxsterile.physics.channels import without_oscillation

slow = pytest.mark.slow

REACTOR_EDGES_MEV = np.linspace(2, 8, 13)
SPREAD = 0.005  # Of a baseline.
BEAM_EDGES_MEV = np.linspace(500, 3500, 13)


def rotation(first, second, sine, phase=0.0):
    matrix = np.eye(4, dtype=complex)
    matrix[first, first] = matrix[second, second] = np.sqrt(1 - sine**2)
    matrix[first, second] = sine * np.exp(-1j * phase)
    matrix[second, first] = -sine * np.exp(1j * phase)
    return matrix


def exact(channel, point, baseline_m, edges_mev):
    """The mean of each flat bin, and over the unknown CP phases."""
    start, end = {"ee": (0, 0), "mumu": (1, 1), "mue": (1, 0)}[channel]
    x, weights = special.roots_legendre(150)
    energy_mev = edges_mev[:-1, None] + np.diff(edges_mev)[:, None] * (x + 1) / 2
    masses_ev2 = np.array([0, 7.53e-5, 7.53e-5 + 2.455e-3, point.dm2])
    sigmas, shares = special.roots_hermitenorm(9)
    l_over_e = baseline_m * (1 + SPREAD * sigmas[:, None, None]) / energy_mev
    waves = np.exp(-2j * 1.266933 * masses_ev2 * l_over_e[..., None])
    found = []
    for delta, eta in np.pi / 2 * np.indices((4, 4)).reshape(2, -1).T:
        heavy = rotation(1, 3, point.umu4 / np.sqrt(1 - point.ue4**2)) @ rotation(
            0, 3, point.ue4, eta
        )
        light = rotation(1, 2, 0.558**0.5) @ rotation(0, 2, 0.0219**0.5, delta)
        mixing = heavy @ light @ rotation(0, 1, 0.307**0.5)
        found.append(abs(waves @ (mixing[end] * mixing[start].conj())) ** 2 @ weights / 2)
    return np.average(np.mean(found, axis=0), axis=0, weights=shares)


def reactor(baseline_m=1000, **given):
    usual = {"channel": "ee", "edges_mev": REACTOR_EDGES_MEV, "errors": 0.005}
    usual["baseline_spread_m"] = SPREAD * baseline_m
    return js.from_arrays("far", baseline_m=baseline_m, **(usual | given))


@pytest.mark.parametrize("baseline_m", [1000, pytest.param(50_000, marks=slow)])
def test_a_reactor_has_the_probability_of_four_flavours(baseline_m):
    experiment = reactor(baseline_m)
    for dm2, ue4 in [(1, 0), (3e-4, 0.3), (1e-3, 0.3), (3e-3, 0.6), (10 / baseline_m, 0.2)]:
        point = js.Sterile(dm2, ue4)
        errors = abs(experiment.expected(point) - exact("ee", point, baseline_m, REACTOR_EDGES_MEV))
        assert errors[1:-1].max() < 1e-4
        # The sharp ends of the spectrum are placed to half a cell, which is 0.3% of the last bin.
        assert errors.max() < 1e-3


@slow
def test_a_long_beam_has_the_probability_of_four_flavours():
    given = {"edges_mev": BEAM_EDGES_MEV, "baseline_m": 3e5, "errors": 0.01}
    given["baseline_spread_m"] = SPREAD * 3e5
    muons = js.from_arrays("muons", channel="mumu", **given)
    for point in (js.NULL, js.Sterile(0.01, 0, 0.2), js.Sterile(0.1, 0, 0.5)):
        expected = exact("mumu", point, 3e5, BEAM_EDGES_MEV)
        np.testing.assert_allclose(muons.expected(point), expected, atol=5e-4)
    electrons = js.from_arrays("electrons", channel="mue", prediction=np.ones(12), **given)
    known = exact("mue", js.NULL, 3e5, BEAM_EDGES_MEV)
    np.testing.assert_allclose(electrons.expected(js.NULL), known, atol=1e-5)
    # By design, the mixings do not reduce the known appearance.
    point = js.Sterile(0.1, 0.15, 0.15)
    expected = exact("mue", point, 3e5, BEAM_EDGES_MEV) + (point.ue4**2 + point.umu4**2) * known
    np.testing.assert_allclose(electrons.expected(point), expected, atol=5e-4)


@slow
def test_theta13_at_a_kilometre_is_no_sterile_signal():
    observed = exact("ee", js.NULL, 1000, REACTOR_EDGES_MEV)
    assert observed.min() < 0.92
    found = js.best_fit(reactor(observed=observed))
    assert found.chi2_null < 0.01
    assert found.delta_chi2_null < 0.01


def test_a_prediction_that_holds_them_is_not_oscillated_twice():
    point, counts = js.Sterile(0.01, 0.2), np.linspace(1e4, 2e4, 12)
    known = exact("ee", js.NULL, 1000, REACTOR_EDGES_MEV)
    experiment = reactor(
        prediction=counts * known, errors="statistical", prediction_has_known_oscillations=True
    )
    for each in (js.NULL, point):
        expected = counts * exact("ee", each, 1000, REACTOR_EDGES_MEV)
        np.testing.assert_allclose(experiment.expected(each), expected, rtol=5e-4)


def test_a_ratio_of_baselines_has_them_at_both():
    experiment = reactor(1500, reference_baseline_m=400, normalised_ratio=True, baseline_spread_m=3)
    for point in (js.NULL, js.Sterile(0.01, 0.2)):
        far, near = (exact("ee", point, at_m, REACTOR_EDGES_MEV) for at_m in (1500, 400))
        np.testing.assert_allclose(experiment.expected(point), far / near, atol=5e-4)


def test_they_are_left_out_only_where_the_errors_hide_them():
    departure = 1 - exact("ee", js.NULL, 30, REACTOR_EDGES_MEV)
    assert 1e-4 < np.linalg.norm(departure) < 1e-3
    np.testing.assert_array_equal(reactor(30, errors=0.05).expected(js.NULL), 1)
    precise = reactor(30, errors=0.001).expected(js.NULL)
    np.testing.assert_allclose(1 - precise, departure, atol=2e-7)


def test_a_description_takes_the_option_and_antineutrinos(tmp_path):
    path = tmp_path / "beam.toml"
    text = (
        'channel = "mue_bar"\n[bins]\nedges = [500, 1000]\nunit = "MeV"\n[source]\nflux = "flat"\n'
        '[geometry]\nbaseline = "300 km"\nspread = "1.5 km"\n[response]\nconstant = 0\n'
        '[data]\nstatistics = "poisson"\nprediction = [1000]\nbackground = [5]\n'
    )
    path.write_text(text)
    known = 1000 * exact("mue", js.NULL, 3e5, np.array([500.0, 1000]))
    assert js.load(path).expected(js.NULL) == pytest.approx(5 + known, rel=1e-3)
    path.write_text(text + "prediction_has_known_oscillations = true\n")
    assert js.load(path).expected(js.NULL) == pytest.approx(5, rel=1e-5)


def test_they_serve_one_channel():
    (measurement,) = reactor().measurements
    with pytest.raises(js.InputError, match="known oscillations of ee alone"):
        measurement.prediction.oscillation.probability("mumu", js.NULL)


def known_change(prediction):
    """How far they would move each bin, to first order."""

    def departure(rate, channel):
        return rate.oscillation.known_probability(channel) - without_oscillation(channel)

    if isinstance(prediction, Ratio):
        above, below = prediction.numerator, prediction.denominator
        change = departure(above, above.channel) - departure(below, below.channel)
        return change * above.unoscillated / below.unoscillated
    if isinstance(prediction, ChannelRates):
        pairs = zip(prediction.changed_by, prediction.changes, strict=True)
        return sum(changes @ abs(departure(prediction, channel)) for channel, changes in pairs)
    return prediction.unoscillated * departure(prediction, prediction.channel)


NOT_BY_LEAVING_THEM_OUT = ("minos", "dayabay", "reactor_rates", "katrin", "solar")


@slow
@pytest.mark.parametrize(
    "name", [n for n, entry in entries().items() if entry.bins and n not in NOT_BY_LEAVING_THEM_OUT]
)
def test_they_are_negligible_in_the_built_in_experiments(load, name):
    (measurement,) = load(name).measurements
    prediction = measurement.prediction
    # Those at RENO and at Daya Bay are divided out of the data.
    change = known_change(prediction.numerator if name.startswith("neos") else prediction)
    variances = prediction.background if measurement.is_counted else np.diag(measurement.covariance)
    assert 0 < np.linalg.norm(change / np.sqrt(variances)) < 0.03
