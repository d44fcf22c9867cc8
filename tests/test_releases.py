"""Appearance and muon disappearance, against the releases and independent implementations."""

import jax
import numpy as np
import pytest
import validate_global
import validate_releases
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.experiments.files import Release
from jaxsterile.frequentist.exclusion import gaussian_log_cls
from jaxsterile.kernel.plan import terms_of
from jaxsterile.physics.rotations import PAIRS, interference, light_mixing, mixing_matrix
from jaxsterile.runs.precision import for_tracing

pytestmark = pytest.mark.usefixtures("float64")

# dm2, amplitude of appearance, chi2
APPEARANCE = {
    "miniboone": [
        (1, 0, 373.401), (0.0431696, 0.807239, 344.519), (0.0988478, 0.0985515, 347.986),
        (0.303207, 0.0101337, 350.186), (0.976508, 0.00198364, 358.892),
        (10.1286, 0.00198364, 356.564),
    ],
    "lsnd": [(1, 0, 25.98), (1.2, 0.003, 7.38), (0.1, 0.2, 8.55), (4, 0.008, 8.52),
             (7.6, 0.0056, 4.28)],
    "karmen": [(1, 0, 6.8734), (7.08, 6.2e-4, 6.63)],
    "lsnd_table": [(1, 0, 29.0), (1.148, 0.00282, 0.033)],
}  # fmt: skip
# dm2, |U_e4|^2, |U_mu4|^2, chi2
THREE_PARAMETERS = {
    "microboone": [(1, 0, 0, 83.49), (1, 0.02, 0.02, 92.82), (1, 0.01, 0.05, 105.82),
                   (5, 0.02, 0.02, 93.44)],
    "microboone_2025": [
        (1, 0, 0, 210.31), (1.2, 0.04, 0.018, 242.22), (1, 0.02, 0.02, 228.37), (5, 0.1, 0, 280.16),
        (3, 0, 0.05, 264.31), (0.3, 0.1, 0.1, 252.46), (1.19, 0.8, 0.003, 371.9),
    ],
}  # fmt: skip
# dm2, amplitude of muon disappearance, chi2
MUON_DISAPPEARANCE = {
    "cdhs": [(1, 0, 14.41), (1, 0.1, 16.59), (3, 0.1, 24.04), (10, 0.3, 29.14), (40, 0.2, 14.06)],
    "ccfr": [(1, 0, 17.78), (20, 0.3, 19.75), (50, 0.1, 17.2), (100, 0.05, 42.65),
             (500, 0.1, 24.17)],
}  # fmt: skip


@pytest.mark.parametrize("name", APPEARANCE)
def test_chi2_of_appearance(load, name):
    dm2, amplitude, expected = np.transpose(APPEARANCE[name])
    ours = load(name).chi2(js.Sterile(dm2, 0.5**0.5, (amplitude / 2) ** 0.5))
    np.testing.assert_allclose(ours, expected, atol=0.1 if name == "lsnd" else 0.01)


@pytest.mark.parametrize("name", THREE_PARAMETERS)
def test_chi2_of_both_mixings(load, name):
    dm2, e, mu, expected = np.transpose(THREE_PARAMETERS[name])
    ours = load(name).chi2(js.Sterile(dm2, e**0.5, mu**0.5))
    np.testing.assert_allclose(ours, expected, atol=0.012)


@pytest.mark.parametrize("name", MUON_DISAPPEARANCE)
def test_chi2_of_muon_disappearance(name):
    dm2, amplitude, expected = np.transpose(MUON_DISAPPEARANCE[name])
    ours = js.load(name).chi2(js.Sterile.from_amplitude(dm2, 0.0, amplitude))
    np.testing.assert_allclose(ours, expected, atol=0.02)


def test_minos_has_the_profiled_chi2_of_an_independent_fit(load):
    theta24, dm2, expected = np.transpose([
        (0.07951, 0.068391, 105.308), (0.07951, 0.76736, 104.267), (0.13183, 0.76736, 115.736),
        (0.21859, 0.76736, 164.166), (0.13183, 8.6099, 113.246), (0.21859, 484.17, 116.858),
    ])  # fmt: skip
    ours = load("minos").chi2(js.Sterile(dm2, 0.0, np.sin(theta24)))
    # That fit frees theta34 too, which matters only at the two largest mixings.
    np.testing.assert_allclose(ours[theta24 < 0.2], expected[theta24 < 0.2], atol=0.25)
    np.testing.assert_allclose(ours, expected, rtol=0.01)


@pytest.mark.slow
def test_minos_linear_pulls_suffice(load):
    minos, (points, _) = load("minos"), validate_releases.minos_surface(10, 60)
    nonlinear = validate_releases.minos_without_linear_pulls(points)
    np.testing.assert_allclose(minos.chi2(points), nonlinear, atol=0.3)


def miniboone_event_by_event(dm2, electron_share, muon_share):
    """The release's own recipe in 60 numbers, with oscillated backgrounds."""
    folder = Release.named("miniboone").directory
    flux = np.loadtxt(Release.named("booster_flux").directory / "MiniBooNE_FHC.dat")
    electron_edges = np.loadtxt(folder / "miniboone_binboundaries_nue_lowe.txt")
    muon_edges = [0, 500, 700, 900, 1100, 1300, 1500, 1700, 1900]
    parts, nulls, is_signal = [], [], np.tile(np.arange(30) < 11, 2)
    for bar, events in (("", "numunuefullosc"), ("bar", "nubarfullosc")):
        measured, true, cm, weight = np.loadtxt(folder / f"miniboone_{events}_ntuple.txt").T
        wave = np.sin(1.266933 * dm2 * cm / 100 / true) ** 2
        electron, muon = (np.interp(true, 1e3 * flux[:, 0], flux[:, k]) for k in (1, 2))

        def total(edges, factor, measured=measured, weight=weight):
            return np.histogram(measured, edges, weights=weight * factor / len(weight))[0]

        background = np.loadtxt(folder / f"miniboone_nue{bar}bgr_lowe.txt")
        intrinsic = total(electron_edges, electron / muon)
        lost = total(electron_edges, wave * electron / muon)
        lost *= np.minimum(0.9 * background / intrinsic, 1)
        muons_lost = total(muon_edges, wave) / total(muon_edges, 1)
        muons = np.loadtxt(folder / f"miniboone_numu{bar}.txt")
        nulls += [np.ones(11), background, muons]
        parts += [
            4 * electron_share * muon_share * total(electron_edges, wave),
            background - 4 * electron_share * (1 - electron_share) * lost,
            muons * (1 - 4 * muon_share * (1 - muon_share) * muons_lost),
        ]
    stacked = np.concatenate(parts)
    fractional = np.loadtxt(folder / "miniboone_full_fractcovmatrix_combined_lowe.txt")
    matrix = fractional * np.outer(stacked, stacked) + np.diag(stacked * is_signal)
    # The Poisson variance within `fractional` is that of the unoscillated background.
    matrix += np.diag(
        stacked * (1 - stacked / np.concatenate(nulls)) * np.tile(np.arange(30) // 11 == 1, 2)
    )
    merge = np.kron(np.eye(2), np.c_[np.eye(19, 11), np.eye(19)])
    return merge @ stacked, merge @ matrix @ merge.T


@pytest.mark.parametrize("at", [(1, 0, 0), (0.21, 0.5, 0.016), (1.3, 0.05, 0.02), (3, 0.4, 0.3)])
def test_miniboone_beside_other_channels_is_the_releases_recipe(load, at):
    miniboone = load("miniboone", "best").part("miniboone")
    mean, covariance = miniboone_event_by_event(*at)
    residual = np.asarray(miniboone.observed) - mean
    expected = residual @ np.linalg.solve(covariance, residual) + np.linalg.slogdet(covariance)[1]
    point = js.Sterile(at[0], at[1] ** 0.5, at[2] ** 0.5)
    assert miniboone.chi2(point) == pytest.approx(expected, abs=0.02, rel=1e-4)


@pytest.mark.slow
def test_the_table_of_its_log_determinant_and_its_slopes(load):
    miniboone = load("miniboone", "best").part("miniboone")
    (term,), (block,) = terms_of(miniboone), miniboone.blocks
    rows = 10 ** np.random.default_rng(0).uniform([-2, -2, -2], [2, -0.151, -0.151], (300, 3))
    points, table = js.Sterile(*rows.T), for_tracing(term.reduction.log_det)
    exact = jax.vmap(block.log_det)(points)[0] - block.log_det(js.NULL)[0]
    np.testing.assert_allclose(jax.vmap(table)(points), exact, atol=0.03, rtol=2e-3)

    def chi2(at):
        return miniboone.chi2(js.Sterile(*at))

    at, steps = np.array([1.3, 0.3, 0.2]), 1e-6 * np.eye(3)
    differences = [(chi2(at + step) - chi2(at - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(jax.jit(jax.grad(chi2))(at), differences, rtol=1e-4)


def test_miniboone_follows_the_official_surface(load, need_release):
    load("miniboone"), need_release("miniboone_surface")
    assert np.sqrt(np.mean(validate_releases.miniboone_against_its_surface(5) ** 2)) < 0.1


def test_minos_has_the_official_minimum_and_limit(load):
    reference = js.Sterile(2.32492426e-3, 0.0, np.sin(1.05321303e-2))
    assert load("minos").chi2(reference) == pytest.approx(99.308, abs=0.1)
    for dm2 in (0.1, 0.5, 1, 10, 100):
        ours, official = validate_releases.minos_limits(dm2)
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
