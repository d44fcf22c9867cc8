"""Appearance and muon disappearance, against the releases and independent implementations."""

import jax
import numpy as np
import pytest
import validate_global
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.experiments.files import Release
from jaxsterile.frequentist.exclusion import gaussian_log_cls
from jaxsterile.physics.rotations import PAIRS, interference, light_mixing, mixing_matrix

pytestmark = pytest.mark.usefixtures("float64")

# dm2, amplitude of appearance, chi2
APPEARANCE = {
    "miniboone": [
        (1, 0, 373.401), (0.0431696, 0.807239, 344.519), (0.0988478, 0.0985515, 347.986),
        (0.303207, 0.0101337, 350.186), (0.976508, 0.00198364, 358.892),
        (10.1286, 0.00198364, 356.564),
    ],
    "lsnd": [(1, 0, 17.41), (7.586, 0.005623, 4.00), (1.2, 0.003, 6.68)],
    "karmen": [(1, 0, 6.8734), (7.08, 6.2e-4, 6.63)],
    "lsnd_table": [(1, 0, 29.0), (1.148, 0.00282, 0.033)],
}  # fmt: skip
# dm2, |U_e4|^2, |U_mu4|^2, chi2
THREE_PARAMETERS = {
    "microboone": [(1, 0, 0, 83.49), (1, 0.02, 0.02, 92.82), (1, 0.01, 0.05, 105.82),
                   (5, 0.02, 0.02, 93.44)],
    "minos": [
        (1, 0, 0.01, 108.542), (1, 0.02, 0.01, 108.770), (1, 0.1, 0.01, 109.560),
        (0.068391, 0, np.sin(0.07951) ** 2, 105.678), (8.6099, 0, np.sin(0.13183) ** 2, 113.272),
        (484.17, 0, np.sin(0.21859) ** 2, 117.948),
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", APPEARANCE)
def test_chi2_of_appearance(load, name):
    dm2, amplitude, expected = np.transpose(APPEARANCE[name])
    ours = load(name).chi2(js.Sterile(dm2, 0.5**0.5, (amplitude / 2) ** 0.5))
    np.testing.assert_allclose(ours, expected, atol=0.01)


@pytest.mark.parametrize("name", THREE_PARAMETERS)
def test_chi2_of_both_mixings(load, name):
    dm2, e, mu, expected = np.transpose(THREE_PARAMETERS[name])
    ours = load(name).chi2(js.Sterile(dm2, e**0.5, mu**0.5))
    np.testing.assert_allclose(ours, expected, atol=0.012)


def test_miniboone_follows_the_official_surface(load, need_release):
    load("miniboone"), need_release("miniboone_surface")
    assert np.sqrt(np.mean(validate_global.miniboone_against_its_surface(5) ** 2)) < 0.1


def test_minos_has_the_official_minimum_and_limit(load):
    reference = js.Sterile(2.32492426e-3, 0.0, np.sin(1.05321303e-2))
    assert load("minos").chi2(reference) == pytest.approx(99.308, abs=1e-3)
    for dm2 in (0.1, 0.5, 1, 10, 100):
        ours, official = validate_global.minos_limits(dm2)
        assert ours == pytest.approx(official, rel=0.1)


@pytest.mark.parametrize(("name", "is_in_chi2"), [("miniboone", True), ("minos", False)])
def test_the_log_determinant_is_always_in_the_likelihood_and_in_chi2_as_published(
    load, name, is_in_chi2
):
    experiment, point = load(name), js.Sterile(2.0, 0.2, 0.3)
    mean, varying = experiment.expected(point), experiment.measurements[0].varying
    covariance, residual = np.asarray(varying(mean)), np.asarray(experiment.observed - mean)
    misfit = residual @ np.linalg.solve(covariance, residual)
    log_det = np.linalg.slogdet(covariance)[1]
    published = misfit + (log_det if is_in_chi2 else 0.019571)
    assert experiment.chi2(point) == pytest.approx(published, abs=1e-5)
    normal = stats.multivariate_normal(
        cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
    )
    assert experiment.log_likelihood(point) == pytest.approx(normal.logpdf(residual), abs=1e-5)


@pytest.mark.parametrize("name", ["miniboone", "minos"])
@pytest.mark.slow
def test_gaussian_cls_excludes_only_what_can_be_seen(load, name):
    experiment = load(name)
    plane = experiment.space.planes[0]
    points = experiment.space.on_plane(plane, [[1.0]], plane.mixing_of(np.array([1e-7, 0.2])))
    log_cls = gaussian_log_cls(experiment, points, np.asarray(experiment.observed))
    assert np.all(log_cls[..., 0] > -0.01)
    assert np.all(log_cls[..., 1] < np.log(0.05))


def test_icecube_is_its_own_table(load):
    icecube = load("icecube")
    amplitude, dm2, official = np.loadtxt(Release.named("icecube").fetch() / "2DLLHValues.txt").T
    inside = (dm2 >= 0.01) & (dm2 <= 100) & (abs(amplitude - 0.977) > 0.01)
    ours = icecube.chi2(js.Sterile.from_amplitude(dm2[inside], 0.0, amplitude[inside]))
    np.testing.assert_allclose(ours, official[inside], rtol=2e-3, atol=0.01)
    assert icecube.chi2(js.NULL) == pytest.approx(4.9357, abs=1e-4)


@pytest.mark.slow
def test_maps_join_fits_scans_and_posteriors(load):
    both = load("lsnd_table", "karmen")
    found, scanned = js.best_fit(both), js.scan(both, progress=False)
    assert found.best.chi2 == pytest.approx(scanned.chi2.min(), abs=0.1)
    assert js.plots.scan(scanned).collections
    prior = js.bayesian.priors.checked_prior("log_uniform", both.space)
    log_ratio, _ = validate_global.on_a_lattice(both, prior, 600)
    assert js.ExactPosterior(both).log_bayes_factor() == pytest.approx(log_ratio, abs=0.02)


@pytest.mark.parametrize(
    "arguments", [["fit"], ["wilks"], ["sensitivity"], ["simulate"], ["train"], ["tension", "best"]]
)
def test_maps_refuse_trials_and_training(load, arguments, tmp_path, capsys):
    load("icecube")
    assert main([*arguments, "icecube+karmen", "--out", str(tmp_path / "out")]) == 2
    assert "icecube is a likelihood map" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_same_events_are_not_counted_twice(load):
    with pytest.raises(js.InputError, match="lsnd_table and lsnd hold the same events"):
        load("lsnd", "lsnd_table")


@given(st.floats(0, 1.5), st.floats(0, 1.5), st.floats(0, 50))
def test_four_flavour_probabilities_are_those_of_the_amplitudes(theta14, theta24, phase):
    point = js.Sterile(1.0, np.sin(theta14), np.cos(theta14) * np.sin(theta24))
    phases = phase * np.array([0, 0.03, 1, 7])
    sines = np.array([np.sin(phases[k] - phases[j]) ** 2 for j, k in PAIRS])
    with jax.enable_x64(True):
        matrix = np.asarray(mixing_matrix(point, light_mixing(0.55, 0.15, 0.9)))
        ours = np.eye(4)[1] + np.asarray(interference(matrix[1], matrix)) @ sines
    expected = abs(matrix @ (matrix[1] * np.exp(-2j * phases))) ** 2
    np.testing.assert_allclose(ours, expected, atol=1e-12)
    np.testing.assert_allclose(matrix[:2, 3], [point.ue4, point.umu4], atol=1e-12)
    assert expected.sum() == pytest.approx(1)
