"""Each experiment against an independent implementation of its recipe, and against publications."""

import derive_stereo
import numpy as np
import pytest
import validate_releases

import jaxsterile as js
from jaxsterile.experiments.catalogue import best, neos
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.gallium import MODELS
from jaxsterile.frequentist import WilksPValue
from jaxsterile.physics.histograms import LOG_STEP

# dm2, amplitude, chi2
CHI2 = {
    "prospect": [
        (1, 0, 122.97), (1.78, 0.11, 118.96), (1.72, 0.115, 118.57), (0.5, 0.3, 121.27),
        (1, 0.1, 128.88), (5, 0.2, 122.97), (7.3, 0.36, 135.54),
    ],
    "danss": [(1, 0, 33.6), (1.33, 0.054, 22.4), (2.3, 0.14, 60.9)],
    "neos": [
        (1, 0, 50.92), (2.325, 0.14, 59.09), (1.73, 0.05, 45.95), (2.4, 0.09, 42.19),
        (0.55, 0.02, 61.23), (13.7, 0.35, 50.94), (0.05, 0.1, 87.2),
    ],
    "neos_dayabay": [
        (1, 0, 64.38), (2.325, 0.14, 78.02), (1.73, 0.05, 59.17), (2.4, 0.09, 60.65),
        (0.55, 0.02, 74.48), (13.7, 0.35, 64.40), (0.05, 0.1, 73.50),
    ],
    "bugey3": [
        (1, 0, 12.60), (0.2, 0.1, 16.79), (0.5, 0.05, 13.84), (1.25, 0.34, 113.69),
        (13.7, 0.35, 12.60),
    ],
    "dayabay": [
        (1, 0, 43.62), (0.01, 0.01, 48.14), (0.03, 0.01, 58.31), (0.1, 0.02, 48.96),
        (0.3, 0.1, 57.06), (1.25, 0.34, 43.65),
    ],
    "katrin": [
        (1, 0, 14.12), (1.25, 0.34, 16.78), (7.3, 0.36, 42.15), (13.7, 0.35, 69.36),
        (3, 0.1, 15.58), (50, 0.05, 10.33), (300, 0.02, 24.43),
    ],
    "solar": [(1, 0, 1.778), (1, 0.05, 3.248), (1, 0.1, 5.215), (1, 0.35, 24.224)],
    "sage_gallex": [(1, 0, 6.8), (2.09, 0.26, 1.82)],
    "best": [(1, 0, 29.2), (3.34, 0.422, 0.0)],
    "gallium": [
        (1, 0, 31.9), (1.28, 0.344, 2.72), (1, 0.3, 6.23), (2, 0.3, 12.35), (10, 0.4, 4.41),
        (13.7, 0.35, 4.80),
    ],
    "karmen_lsnd": [
        (1, 0, 10.41), (7.5, 0.29, 5.46), (1, 0.5, 15.53), (1.25, 0.34, 13.36),
        (2.24, 0.5, 36.29), (3.3, 0.42, 26.92), (13.7, 0.35, 8.80),
    ],
}  # fmt: skip


def chi2_at_test_values(experiment, name):
    dm2, amplitude, expected = np.transpose(CHI2[name])
    return np.asarray(experiment.chi2(js.Sterile.from_amplitude(dm2, amplitude))), expected


@pytest.mark.parametrize("name", CHI2)
def test_chi2(load, name):
    ours, expected = chi2_at_test_values(load(name), name)
    assert ours == pytest.approx(expected, abs=0.5, rel=0.03)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("katrin", [0, 0.69, 18.7, 44.5, 0.27, 3.92, 8.71]),
        ("dayabay", [0, 6.25, 24.42, 13.08, 12.12, 0]),
    ],
)
def test_asimov_chi2(name, expected):
    experiment, (dm2, amplitude, _) = js.load(name), np.transpose(CHI2[name])
    ours = experiment.chi2(js.Sterile.from_amplitude(dm2, amplitude), experiment.expected(js.NULL))
    assert np.asarray(ours) == pytest.approx(expected, abs=0.05, rel=0.01)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("hm", [21.51, 39.94, 44.62, 16.45, 46.62]),
        ("hkss", [23.12, 39.83, 40.58, 16.41, 42.45]),
        ("ef", [19.65, 48.22, 68.33, 23.81, 70.90]),
        ("ki", [18.23, 45.88, 70.09, 21.60, 72.88]),
    ],
)
def test_reactor_rates_under_each_flux_model(model, expected):
    points = js.Sterile.from_amplitude([1, 0.1, 1.25, 2, 13.7], [0, 0.1, 0.34, 0.1, 0.35])
    ours = js.load("reactor_rates", flux_model=model).chi2(points)
    assert np.asarray(ours) == pytest.approx(expected, abs=0.5)


def test_the_weaker_solar_bound_and_neos_as_published(load):
    weaker = js.load("solar", solar_bound="weaker").chi2(js.Sterile.from_amplitude(1, [0, 0.35]))
    assert np.asarray(weaker) == pytest.approx([1.087, 17.626], abs=0.01)
    averaged = load("neos_dayabay", neos_reference="averaged")
    assert averaged.chi2(js.Sterile.from_amplitude(0.05, 0.1)) == pytest.approx(63.46, abs=0.2)


def test_daya_bay_gives_the_published_three_flavour_fit():
    (measurement,) = js.load("dayabay").measurements
    by_hall = np.reshape([measurement.observed, measurement.prediction.background], (2, 3, -1))
    expected = [[2_236_810, 2_544_894, 764_414], [35_659, 34_134, 11_480]]
    np.testing.assert_allclose(by_hall.sum(axis=-1), expected, atol=0.6)
    found = validate_releases.dayabay_three_flavours()
    for name, (value, error) in {
        "sin2_2theta13": (0.0851, 0.0024),
        "dm2_32": (2.466e-3, 6e-5),
    }.items():
        assert found[name][0] == pytest.approx(value, abs=0.3 * error)
        assert found[name][1] == pytest.approx(error, rel=0.12)


@pytest.mark.slow
def test_neos_follows_the_published_limit_at_its_turning_points():
    ours, at_published_p = validate_releases.neos_over_published(js.load("neos"), 20_000)
    # The depth of every second point follows the critical value, and so the density of the search.
    assert np.sum(abs(at_published_p - 1) < 0.2) >= 10
    assert ours[[0, 4, 6, 8, 10]] == pytest.approx(1, abs=0.2)


def test_gallium_with_the_collaborations_error_is_their_chi2():
    gallium = js.load("gallium", gallium_model="bahcall_3.6_measured")
    ours, expected = chi2_at_test_values(gallium, "gallium")
    assert ours == pytest.approx(expected, abs=0.1)
    on_prediction = js.load("gallium", gallium_model="bahcall_3.6")
    assert on_prediction.chi2(js.NULL) == pytest.approx(24.4, abs=0.1)


def test_gallium_is_five_sigma_by_default():
    minima = js.best_fit(js.load("gallium"))
    assert WilksPValue.of(minima.delta_chi2_null).sigma == pytest.approx(5.0, abs=0.05)
    assert (minima.best.dm2, minima.best.sin2_2theta_ee) == pytest.approx((1.25, 0.34), rel=0.04)


@pytest.mark.parametrize("name", ["ground_state", "haxton", "kostensalo"])
def test_gallium_models_rescale_the_prediction_and_share_one_pull(name):
    gallium, model = js.load("gallium", gallium_model=name), MODELS[name]
    prediction = np.where(np.arange(6) == 3, model.ar37 / 7.00, model.cr51 / 5.81)
    errors = np.array([0.11, 0.11, 0.12, 0.095, 2.95 / 69.41, 3.1 / 72.59])
    covariance = np.diag(errors**2) + model.error**2 * np.outer(prediction, prediction)
    residual = np.asarray(gallium.observed) - prediction
    expected = residual @ np.linalg.solve(covariance, residual)
    assert gallium.chi2(js.NULL) == pytest.approx(expected, rel=1e-4)


def test_gallium_averages_and_path_lengths():
    points = js.Sterile.from_amplitude(np.array([0.5, 1, 3.3, 10]), 1.0)
    expected = [
        [0.566, 0.567, 0.156, 0.126, 0.135, 0.546],
        [0.478, 0.479, 0.437, 0.388, 0.426, 0.879],
        [0.500, 0.500, 0.483, 0.464, 0.498, 0.556],
        [0.500, 0.499, 0.501, 0.504, 0.498, 0.487],
    ]
    np.testing.assert_allclose(1 - js.load("gallium").expected(points), expected, atol=0.003)
    lengths_m = [zone.weights.sum() for zone in best.zone_baselines()]
    assert lengths_m == pytest.approx([0.5203, 0.5441], rel=0.01)


def test_renos_cores_at_equal_power_are_near_its_published_flux_weighted_baseline():
    baselines = neos.reno_baselines()
    at_m = np.exp(LOG_STEP * np.arange(baselines.first_cell, baselines.end_cell))
    assert np.average(at_m, weights=baselines.weights[0]) == pytest.approx(419, rel=0.03)


def test_stereo_asimov_values():
    stereo = js.load("stereo")
    asimov = stereo.expected(
        js.Sterile.from_amplitude(np.array([0.501, 1.026, 2.448, 5.012]), 0.142)
    )
    np.testing.assert_allclose(stereo.chi2(js.NULL, asimov), [1.13, 4.91, 10.97, 3.25], atol=0.1)


def test_stereo_reproduces_the_official_map(need_release):
    need_release("stereo_maps")
    path = Release.named("stereo_maps").fetch() / "Stereo_Chi2Map.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=8)
    amplitude, dm2, official = table[table[:, 2] < 25].T
    stereo = js.load("stereo")
    ours = stereo.chi2(js.Sterile.from_amplitude(dm2, amplitude)) - stereo.chi2(js.NULL) + 8.96
    assert np.sqrt(np.mean((ours - official) ** 2)) < 0.4
    np.testing.assert_allclose(derive_stereo.derive()[0], stereo.observed, atol=1e-5)


def test_global_fit_of_all_seven(load):
    seven = load("seven")
    minima = js.best_fit(seven)
    assert 28 < minima.delta_chi2_null < 32
    low, high = sorted([minima.best, minima.rivals[0]], key=lambda each: each.dm2)
    assert (low.dm2, low.sin2_2theta_ee) == pytest.approx((13.4, 0.37), rel=0.02)
    assert (high.dm2, high.sin2_2theta_ee) == pytest.approx((19.3, 0.39), rel=0.02)
    assert abs(low.chi2 - high.chi2) < 0.5
    critical = js.run_trials(seven, trials=20_000).critical_values(0.95)
    assert critical == pytest.approx(10.68, abs=0.25)  # 4 errors about that of a million trials.
