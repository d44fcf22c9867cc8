"""Each experiment against an independent implementation of its recipe, and against publications."""

import derive_stereo
import numpy as np
import pytest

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
        (1, 0, 63.3), (2.325, 0.14, 68.6), (1.73, 0.05, 63.6), (2.4, 0.09, 53.1),
        (13.7, 0.35, 63.3),
    ],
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


def test_reno_has_the_published_flux_weighted_baseline():
    baselines = neos.reno_baselines()
    at_m = np.exp(LOG_STEP * np.arange(baselines.first_cell, baselines.end_cell))
    assert np.average(at_m, weights=baselines.weights[0]) == pytest.approx(419, abs=1)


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
    nue = load("nue")
    minima = js.best_fit(nue)
    assert 28 < minima.delta_chi2_null < 32
    low, high = sorted([minima.best, minima.rivals[0]], key=lambda each: each.dm2)
    assert (low.dm2, low.sin2_2theta_ee) == pytest.approx((13.4, 0.37), rel=0.02)
    assert (high.dm2, high.sin2_2theta_ee) == pytest.approx((19.3, 0.39), rel=0.02)
    assert abs(low.chi2 - high.chi2) < 0.5
    critical = js.run_trials(nue, trials=20_000).critical_values(0.95)
    assert critical == pytest.approx(10, abs=0.75)
