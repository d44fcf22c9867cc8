"""A solver within chi2 that runs out of steps makes its fit a failed one."""

import jax
import numpy as np
import pytest
from test_covariances import beam

import jaxsterile as js
from jaxsterile.experiments.blocks import poisson
from jaxsterile.kernel.terms import reduced

COUNTS = {"statistics": "poisson", "prediction": 1e3, "observed": [1200] * 6}


@pytest.fixture
def with_steps(monkeypatch):
    """Lower a solver's cap, in code that is compiled afresh both now and afterwards."""

    def limit(module, name, steps):
        monkeypatch.setattr(module, name, steps)
        jax.clear_caches()

    yield limit
    jax.clear_caches()


def test_the_pulls_of_counts_say_whether_they_were_found(monkeypatch):
    (block,) = beam(**COUNTS, pulls={"flux": 0.3}).blocks
    far, near = np.full(6, 3e3), np.full(6, 1e3)
    assert block.is_solved(js.NULL, far)
    monkeypatch.setattr(poisson, "_MOST_STEPS", 1)
    assert block.is_solved(js.NULL, near)
    assert not block.is_solved(js.NULL, far)


@pytest.mark.slow
def test_unfinished_pulls_of_counts_fail_their_fits(with_steps):
    mine = beam(**COUNTS, pulls={"flux": 0.3})
    assert js.run_trials(mine, trials=256).failed_fits == 0
    with_steps(poisson, "_MOST_STEPS", 1)
    assert js.run_trials(mine, trials=256).failed_fits > 240
    with pytest.raises(js.ConvergenceError):
        js.best_fit(mine)


@pytest.mark.slow
def test_unfinished_conjugate_gradients_fail_their_fits(load, with_steps):
    miniboone = load("miniboone")
    point = js.Sterile(1.0, 0.05**0.5 / 2**0.5, 0.5**0.5)
    assert js.run_trials(miniboone, point, trials=256).failed_fits <= 2
    with_steps(reduced, "_MOST_ITERATIONS", 1)
    assert js.run_trials(miniboone, point, trials=256).failed_fits > 240
