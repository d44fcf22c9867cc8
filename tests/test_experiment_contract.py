"""What every experiment, and every combination, must do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxsterile as js
from jaxsterile.experiments.registry import entries, groups

POINT = js.Sterile(1.7, 0.25, 0.15)
TRIALS = 4000


@pytest.fixture(
    params=[*(name for name, entry in entries().items() if entry.bins), "gallium"], scope="module"
)
def experiment(request, load):
    return load(request.param)


@pytest.fixture(scope="module")
def thrown(experiment):
    keys = jax.random.split(jax.random.key(0), TRIALS)
    return jax.vmap(experiment.simulate, (0, None))(keys, POINT)


def test_declares_its_bins_and_its_source(experiment):
    assert experiment.observed.shape == (sum(entries()[name].bins for name in experiment.names),)
    for each in experiment.measurements:
        assert sum(panel.bins for panel in each.panels) == len(each.observed)
        assert each.source.origin in repr(experiment)
        assert '"' in each.source.citation or "Phys." in each.source.citation


def test_pseudoexperiments_scatter_about_the_asimov_data(experiment, thrown):
    pulls = (thrown.mean(0) - experiment.expected(POINT)) / thrown.std(0) * TRIALS**0.5
    assert abs(pulls).max() < 4.5
    # What is left on Asimov data is any ln det V and any penalty of held parameters.
    varying = experiment.measurements[0].varying
    left = experiment.chi2(POINT, experiment.expected(POINT))
    if varying is None or not varying.chi2_has_log_det:
        assert left == pytest.approx(varying.chi2_offset if varying else 0, abs=1e-4)


def test_chi2_of_pseudoexperiments_has_its_degrees_of_freedom(experiment, thrown):
    free = [each.normalisation for each in experiment.measurements if each.normalisation]
    dof = experiment.n_bins - sum(len(set(each.group)) for each in free)
    templates = [each.free_templates for each in experiment.measurements]
    dof -= sum(len(each) for each in templates if each is not None)
    assert dof == sum(block.degrees_of_freedom for block in experiment.blocks)
    misfit = experiment.chi2(POINT, thrown) - experiment.chi2(POINT, experiment.expected(POINT))
    if experiment.measurements[0].covariance is None:  # Few counts have a deviance of their own.
        counts = np.random.default_rng(0).poisson(experiment.expected(POINT), thrown.shape)
        assert stats.ks_2samp(misfit, experiment.chi2(POINT, counts)).pvalue > 1e-3
        return
    assert stats.kstest(misfit, stats.chi2(dof).cdf).pvalue > 1e-3


@pytest.mark.usefixtures("float64")
def test_log_likelihood_is_the_density_of_simulate(experiment):
    # Change of variables, by automatic differentiation, from the normal numbers that are drawn.
    # Spare ones are relative pulls. They enter linearly, so marginalising them is exact.
    (block,) = experiment.blocks
    if experiment.measurements[0].covariance is None:
        counts = experiment.simulate(jax.random.key(0), POINT)
        expected = stats.poisson.logpmf(counts, experiment.expected(POINT)).sum()
        assert experiment.log_likelihood(POINT, counts) == pytest.approx(expected, abs=1e-5)
        return
    normals = np.random.default_rng(0).normal(size=block.random_numbers)
    jacobian = jax.jit(jax.jacfwd(type(block).realise, 2))(block, POINT, normals)
    x = jax.jit(type(block).realise)(block, POINT, normals)
    shortest = np.linalg.pinv(jacobian) @ jacobian @ normals
    log_det = np.linalg.slogdet(jacobian @ jacobian.T)[1]
    expected = -(shortest @ shortest + log_det + len(x) * np.log(2 * np.pi)) / 2
    assert experiment.log_likelihood(POINT, x) == pytest.approx(float(expected), abs=1e-5)


def test_gradients_under_jit_in_either_precision(experiment):
    def chi2(parameters):
        return experiment.chi2(js.Sterile(*parameters, 0.15))

    at = (1.7, 0.25)
    value, slopes = jax.jit(jax.value_and_grad(chi2))(at)
    with jax.enable_x64(True):
        steps = 1e-6 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
        centre, east, west, north, south = np.asarray(chi2((at + steps).T))
    assert value == pytest.approx(centre, rel=1e-4)
    assert np.array(slopes) == pytest.approx(
        [(east - west) / 2e-6, (north - south) / 2e-6], rel=2e-3, abs=0.01
    )


def test_groups():
    seven = ["stereo", "prospect", "danss", "neos", "sage_gallex", "best", "karmen_lsnd"]
    assert groups()["seven"] == seven
    assert groups()["reactor"] == [*seven[:4], "reactor_rates", "bugey3", "dayabay"]
    assert groups()["nue"] == [*groups()["reactor"], *seven[4:], "katrin", "solar"]
    assert groups()["all"] == groups()["nue"] + groups()["appearance"] + groups()["numu"]
    assert groups()["appearance"] == ["lsnd", "karmen", "miniboone", "microboone_2025"]
    assert groups()["numu"] == ["minos", "cdhs"]
    assert groups()["builtin"] == [
        name.replace("prospect", "prospect_derived") for name in groups()["nue"]
    ]
    assert not any(entries()[name].releases for name in groups()["builtin"])
    assert js.load("Gallium", " best").names == ("sage_gallex", "best")


def test_independent_experiments_add_and_keep_their_order():
    mixed = js.load("best", "danss", "sage_gallex")
    parts = js.load("gallium"), js.load("danss")
    assert mixed.chi2(POINT) == pytest.approx(
        sum(float(each.chi2(POINT)) for each in parts), rel=1e-5
    )
    np.testing.assert_allclose(mixed.expected(POINT)[2:26], parts[1].expected(POINT), rtol=1e-6)
    np.testing.assert_allclose(mixed.expected(POINT)[:2], parts[0].expected(POINT)[4:], rtol=1e-6)
    assert (
        js.combine(js.load("best"), js.load("danss", "sage_gallex")).fingerprint
        == mixed.fingerprint
    )
    with pytest.raises(js.InputError, match="best would be counted twice"):
        js.combine(mixed, js.load("best"))


def test_fingerprint_tells_models_apart():
    models = ("bahcall", "haxton", "bahcall_3.6", "bahcall_3.6_measured")
    assert len({js.load("best", gallium_model=each).fingerprint for each in models}) == len(models)


def test_reactors_ignore_the_rate_in_every_energy_bin():
    stereo = js.load("stereo")
    flux = np.tile(np.linspace(0.7, 1.4, 11), 6)
    assert stereo.chi2(POINT, stereo.observed * flux) == pytest.approx(
        float(stereo.chi2(POINT)), rel=1e-4
    )


@pytest.mark.usefixtures("float64")
def test_chi2_and_fitted_are_the_minimum_over_explicit_pulls():
    carbon = js.load("karmen_lsnd")
    errors = np.sqrt(np.diag(carbon.measurements[0].covariance))
    data, nominal = np.asarray(carbon.observed), np.asarray(carbon.expected(POINT))

    def prediction(pulls):
        own = np.where(np.arange(11) < 6, 0.0533 * pulls[1], 0.0714 * pulls[2])
        return nominal * (1 + 0.1389 * pulls[0]) * (1 + own)

    fit = optimize.least_squares(lambda p: np.r_[(data - prediction(p)) / errors, p], np.zeros(3))
    assert carbon.chi2(POINT) == pytest.approx(2 * fit.cost, abs=0.02)
    np.testing.assert_allclose(carbon.fitted(POINT), prediction(fit.x), rtol=2e-3)


def test_simulate_is_differentiable_and_the_same_in_either_precision():
    best, key = js.load("best"), jax.random.key(3)
    slope = jax.grad(lambda ue4: best.simulate(key, js.Sterile(50.0, ue4)).mean())(0.3)
    assert slope == pytest.approx(-4 * 0.3 * (1 - 2 * 0.3**2), rel=0.1)
    single = best.simulate(key, POINT)
    with jax.enable_x64(True):
        np.testing.assert_allclose(best.simulate(key, POINT), single, rtol=1e-6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones(23), "24 bins"),
        (np.ones((24, 1)), "24 bins"),
        (np.r_[np.ones(23), np.nan], "bin 23 of danss is nan"),
        (np.zeros(24), "positive rate"),
        ("data.csv", "must be real numbers"),
    ],
)
def test_bad_data_are_refused(data, message):
    with pytest.raises(js.InputError, match=message):
        js.load("danss").chi2(POINT, data)


def test_a_traced_mass_out_of_range_is_nan():
    best = js.load("best")
    assert jax.jit(best.chi2)(POINT) == pytest.approx(float(best.chi2(POINT)))
    chi2 = jax.jit(lambda dm2: best.chi2(js.Sterile(dm2, 0.1)))
    assert jnp.isnan(chi2(2000.0))
    assert jnp.isfinite(chi2(1000.0))


def test_unknown_names_get_a_hint():
    with pytest.raises(js.InputError, match="did you mean 'danss'"):
        js.load("dans")
    with pytest.raises(js.InputError, match="unknown gallium model"):
        js.load("danss", gallium_model="mine")
