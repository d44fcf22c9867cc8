"""Arrays that callers keep, data in any unit, and slips of the pen."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_covariances import COVARIANCE, ERRORS, POINT, RATIOS, SHIFT, beam

import jaxsterile as js


def in_unit(unit, **more):
    return beam(
        observed=RATIOS * unit,
        prediction=np.full(6, 0.9 * unit),
        background=np.full(6, 0.1 * unit),
        covariance=COVARIANCE * unit**2,
        pulls={"shift": (SHIFT * unit, "absolute"), "cosmics": (0.2, "background")},
        **more,
    )


def test_later_changes_to_a_callers_arrays_reach_nothing():
    arrays = {
        "observed": RATIOS.copy(),
        "prediction": np.full(6, 0.9),
        "background": np.full(6, 0.1),
        "covariance": COVARIANCE.copy(),
    }
    pull, dm2 = SHIFT.copy(), np.array([1.3])
    mine, point = beam(**arrays, pulls={"tilt": pull}), js.Sterile(dm2, 0, 0.2)
    before = mine.fingerprint, float(mine.chi2(point)[0])
    for array in (*arrays.values(), pull, dm2):
        array *= 0.5
    assert (mine.fingerprint, float(mine.chi2(point)[0])) == before


def test_a_result_keeps_its_own_data():
    data = RATIOS.copy()
    result = js.best_fit(in_unit(1.0), data)
    data[:] = 0
    np.testing.assert_array_equal(result.data, RATIOS)


MASKED = np.ma.masked_equal([1, 0, 1, 1, 1, 1], 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: beam(observed=MASKED, errors=ERRORS),
        lambda: beam(errors=MASKED),
        lambda: beam(covariance=[MASKED] * 6),
        lambda: beam(errors=ERRORS, pulls={"flux": MASKED / 10}),
        lambda: beam(errors=ERRORS).chi2(POINT, MASKED),
        lambda: js.best_fit(beam(errors=ERRORS), MASKED),
        lambda: js.Sterile(MASKED, 0.1),
    ],
)
def test_a_masked_value_is_never_read(call):
    with pytest.raises(js.InputError, match=r"1\] is masked"):
        call()


def test_a_mask_that_hides_nothing_is_no_fault():
    unmasked = beam(observed=np.ma.array(RATIOS, mask=False), errors=ERRORS)
    assert unmasked.fingerprint == beam(errors=ERRORS).fingerprint


@pytest.mark.parametrize("is_free", [False, True])
@settings(max_examples=8)
@given(st.sampled_from([-45, -38, -11, 13, 25]) | st.floats(-45, 25))
def test_the_methods_do_not_depend_on_the_unit(is_free, decades):
    unit = 10.0**decades
    plain, mine = (in_unit(each, free_normalisation=is_free) for each in (1.0, unit))
    thrown = plain.simulate(3, POINT)
    data = np.asarray(thrown, float) * unit
    np.testing.assert_allclose(mine.observed, RATIOS * unit, rtol=1e-6)
    np.testing.assert_allclose(mine.simulate(3, POINT), data, rtol=1e-5)
    np.testing.assert_allclose(mine.fitted(POINT), np.float64(plain.fitted(POINT)) * unit, 1e-5)
    assert mine.chi2(POINT, data) == pytest.approx(float(plain.chi2(POINT, thrown)), rel=1e-3)
    assert mine.log_likelihood(POINT) + 6 * np.log(unit) == pytest.approx(
        float(plain.log_likelihood(POINT)), abs=2e-3
    )


def test_tiny_data_have_their_own_fingerprints_and_are_never_flushed_to_zero():
    tiny = in_unit(1e-45)
    other = beam(observed=RATIOS * 1e-45, prediction=1e-45, errors=1e-46)
    assert len({each.fingerprint for each in (tiny, other, in_unit(1e-44))}) == 3
    assert jax.jit(tiny.chi2)(POINT) == pytest.approx(float(in_unit(1.0).chi2(POINT)), rel=1e-4)
    with pytest.raises(js.InputError, match="turn on JAX's x64"):
        jax.jit(tiny.chi2)(POINT, tiny.observed)
    with jax.enable_x64(True):
        assert jax.jit(tiny.chi2)(POINT, tiny.observed) == pytest.approx(float(tiny.chi2(POINT)))


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-45, 1e-10, 1e13, 1e25])
def test_analyses_do_not_depend_on_the_unit(unit, tmp_path):
    def results(unit):
        mine, data = in_unit(unit), (RATIOS - SHIFT[::-1] * 2) * unit
        fit = js.fit(mine, data, trials=100, grid=3, null_trials=200, progress=False)
        limits = js.sensitivity(mine, data, trials=100, grid=3, progress=False)
        posterior = js.posterior(mine, data)
        file = js.simulate(mine, tmp_path / f"{unit}.h5", 64, progress=False)
        estimator = js.train(mine, epochs=1, width=8, progress=False)
        drawn = js.plots.spectrum(mine, fit, "beam")
        return [
            fit.best_fit.delta_chi2_null,
            fit.goodness_of_fit.chi2,
            fit.scan.chi2.mean(),
            fit.null_trials.critical_values(0.9),
            limits.margins["cls"][-1].mean(),
            posterior.log_bayes_factor,
            posterior.predictive_p_values["beam"],
            file.read(0, 64).data.mean() / unit,
            estimator.log_prob(POINT),
            estimator.log_prob(POINT, data),
            drawn.patches[0].get_data().values[0] / unit,
            drawn.containers[0].lines[0].get_ydata()[0] / unit,
        ]

    np.testing.assert_allclose(results(unit), results(1.0), rtol=0.01, atol=0.01)


@pytest.mark.slow
def test_three_parameters_do_not_depend_on_one_parts_unit():
    def results(unit):
        both = js.combine(js.load("gallium"), in_unit(unit))
        scan = js.scan(both, dm2=[1.0, 5.0], mixing=[0.05, 0.3], plane="ee")
        return [*scan.delta_chi2.ravel(), js.ExactPosterior(both).log_bayes_factor()]

    np.testing.assert_allclose(results(1e-40), results(1.0), atol=0.02)


def test_lists_and_single_names_are_both_taken():
    both = js.load("danss", "best")
    assert js.load(["danss", "best"]).names == js.load(("danss",), "best").names == both.names
    assert both.part("danss").names == both.part(["DANSS"]).names == ("danss",)
    assert both.part("best", "danss").names == ("best", "danss")
    assert js.combine([both.part("danss"), both.part("best")]).fingerprint == both.fingerprint


def test_a_seed_stands_for_its_key():
    mine = in_unit(1.0)
    for key in (7, np.int64(7), jax.random.PRNGKey(7)):
        np.testing.assert_array_equal(
            mine.simulate(key, POINT), mine.simulate(jax.random.key(7), POINT)
        )
    prior = js.Prior.log_uniform()
    np.testing.assert_array_equal(prior.sample(7, 1e1).dm2, prior.sample(jax.random.key(7), 10).dm2)


def test_counts_may_be_written_as_floats(small_fit):
    gallium = js.load("gallium")
    again = js.fit(gallium, trials=2e2, grid=6.0, null_trials=5e2, seed=0.0, progress=False)
    assert again.provenance.settings == small_fit.provenance.settings
    np.testing.assert_array_equal(again.null_trials.delta_chi2, small_fit.null_trials.delta_chi2)
    study = js.wilks(gallium, trials=5e2, grid=2.0, seed=0.0, progress=False)
    np.testing.assert_array_equal(study["global"].values, small_fit.null_trials.delta_chi2)
    listed = js.feldman_cousins(gallium, grid=[[1, 2], [0.1, 0.2]], trials=1e2, progress=False)
    assert listed.trials.delta_chi2.shape == (2, 2, 100)


@pytest.mark.slow
def test_every_analysis_takes_floats_for_counts():
    mine, effort = in_unit(1.0), {"trials": 1e2, "seed": 1.0, "progress": False}
    other = js.from_arrays(
        "other",
        channel="mumu",
        edges_mev=[500, 700, 900],
        baseline_m=400,
        resolution_constant=0.1,
        observed=[0.9, 1.0],
        errors=0.05,
    )
    estimator = js.train(mine, "dnre", epochs=1.0, width=8.0, seed=1.0, progress=False)
    results = [
        js.tension(mine, other, **effort),
        js.sensitivity(mine, grid=3.0, **effort),
        js.tail_trials(mine, 9, **effort | {"trials": 2e4}),
        js.network_fit(mine, estimator, grid=2.0, **effort),
        js.posterior(mine, samples=1e3, seed=1.0),
        estimator.posterior(mine, samples=1e3, seed=1.0),
        js.compare(mine, estimator, test_size=5e1, on_published_data=False, seed=1.0),
    ]
    for result in (estimator, *results):
        assert isinstance(result.provenance.settings["seed"], int)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda danss: js.load(danss), "join experiments by combine"),
        (lambda danss: js.load([]), "name at least one"),
        (lambda danss: js.combine("danss", "best"), "expected an experiment"),
        (lambda danss: danss.part("best"), "'best' is not among danss"),
        (lambda danss: danss.simulate(js.NULL, 0), "expected one key"),
        (lambda danss: danss.simulate(jax.random.split(jax.random.key(0)), js.NULL), "one key"),
        (lambda danss: danss.chi2((1.3, 0.2)), "expected a point"),
        (lambda danss: danss.chi2(js.NULL, "observed"), "must be real numbers"),
        (lambda danss: danss.chi2(js.NULL, np.ones(24) * 1j), "must be real numbers"),
        (lambda danss: js.fit("danss"), "expected an experiment"),
        (lambda danss: js.fit([danss]), "expected an experiment"),
        (lambda danss: js.scan("danss"), "expected an experiment"),
        (lambda danss: js.tension("danss", "best"), "expected an experiment"),
        (lambda danss: js.run_trials(danss, trials=10.5), "whole number"),
        (lambda danss: js.run_trials(danss, trials="1000"), "whole number"),
        (lambda danss: js.run_trials(danss, 1000), "expected a point"),
        (lambda danss: js.sensitivity(danss, level="95%"), "a level is a fraction"),
        (lambda danss: js.sensitivity(danss, level=95), "a level is a fraction"),
        (lambda danss: js.tail_trials(danss, None), "must be real numbers"),
        (lambda danss: js.read_table(None), "path"),
        (lambda danss: js.plots.scan(danss), "expected a Scan"),
        (lambda danss: js.load("best", gallium_model=None), "unknown gallium model"),
        (lambda danss: js.Sterile(1.0, None), "must be real numbers"),
    ],
)
def test_other_slips_are_named(call, message):
    with pytest.raises(js.InputError, match=message):
        call(js.load("danss"))
