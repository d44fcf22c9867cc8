import jax
import numpy as np
import pytest
import validate
from jax.extend.random import threefry_2x32
from scipy import stats

import jaxsterile as js
from jaxsterile.kernel import stream
from jaxsterile.runs.random import poisson_counts, standard_normals, threefry


@pytest.mark.parametrize("name", [pytest.param("seven", marks=pytest.mark.slow), "gallium"])
def test_agrees_with_brute_force(load, name):
    errors = np.concatenate(list(validate.kernel_errors(load(name), 340).values()))
    assert np.mean(abs(errors) < 0.05) >= 0.999


@pytest.mark.slow
def test_a_table_in_the_mixing_itself_agrees_with_brute_force(load):
    errors = validate.kernel_errors(load("nue"), 340)
    # At maximal mixing the reactors fold back, and leave two nearly equal minima.
    assert abs(errors.pop("full mixing")).max() < 0.3
    assert abs(np.concatenate(list(errors.values()))).max() < 0.05


@pytest.mark.parametrize("point", [js.Sterile(1.0, 1e-3), js.Sterile(25.0, 0.7)])
@pytest.mark.slow
def test_reduced_throws_are_distributed_as_full_pseudoexperiments(load, point):
    nue, trials = load("nue"), 20_000
    points = js.Sterile(np.full(trials, point.dm2), np.full(trials, point.ue4))
    full = validate.fast_delta_chi2(
        nue, points, np.asarray(nue.simulate(jax.random.key(4), points))
    )
    reduced = js.run_trials(nue, point, trials=trials).delta_chi2[...]
    assert stats.ks_2samp(full, reduced).pvalue > 1e-3


@pytest.mark.slow
def test_a_strong_signal_follows_wilks(load):
    trials = js.run_trials(load("nue"), js.Sterile(1.3, 0.4), trials=20_000)
    assert trials.failed_fits == 0
    assert stats.kstest(trials.delta_chi2[...], stats.chi2(2).cdf).pvalue > 1e-3


def test_a_trial_depends_on_seed_point_and_index_only(monkeypatch):
    gallium = js.load("gallium")

    def run(dm2, trials, seed=5):
        points = js.Sterile(np.array(dm2), 0.3)
        return js.run_trials(gallium, points, trials=trials, seed=seed).delta_chi2[...]

    alone = run([2.0], 100)[0]
    np.testing.assert_array_equal(run([0.5, 2.0, 9.0], 3000)[1, :100], alone)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(run([2.0], 100)[0], alone)
    assert abs(np.corrcoef(run([2.0], 100, seed=6)[0], alone)[0, 1]) < 0.35
    monkeypatch.setattr(stream, "call_shape", lambda: (1, 32))
    np.testing.assert_allclose(run([2.0], 100)[0], alone, atol=2e-3)


def test_threefry_is_jaxs():
    key, counter = np.array([7, 2**31 + 5], np.uint32), np.arange(8, dtype=np.uint32) * 99991
    ours = jax.jit(threefry)(key, counter[:4], counter[4:])
    np.testing.assert_array_equal(np.concatenate(ours), threefry_2x32(key, counter))


def test_normals_are_standard_and_independent():
    trials = np.arange(100_000, dtype=np.uint32)
    normals = np.asarray(standard_normals(np.array([1, 2], np.uint32), trials, 20), float)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    assert abs(normals.T @ normals / len(trials) - np.eye(20)).max() < 6 / len(trials) ** 0.5
    beyond = int((abs(normals) > 4).sum())
    assert stats.binomtest(beyond, normals.size, 2 * stats.norm.sf(4)).pvalue > 1e-3


@pytest.mark.parametrize("mean", [1e-3, 0.7, 19.9, 20.1, 300.0, 1e6])
def test_poisson_counts_are_the_exact_quantiles(mean):
    normals = np.linspace(-5.5, 5.5, 20_001)
    counts = jax.jit(poisson_counts)(np.full_like(normals, mean), normals)
    errors = counts - stats.poisson.isf(stats.norm.sf(normals), mean)
    assert abs(errors).max() <= 1
    assert np.average(errors != 0, weights=stats.norm.pdf(normals)) < 1e-3
