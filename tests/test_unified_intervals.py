"""Tables IV and X of Feldman and Cousins, "Unified approach to the classical statistical analysis
of small signals", from trials of an experiment of one bin."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxsterile as js
from jaxsterile.physics import Plane

# 90% intervals. For n = 0 over b = 3 they print 1.08, by a rule of their own that keeps limits from
# rising with the background. The construction itself gives 0.95.
TABLE_IV = {
    0.0: {0: (0, 2.44), 1: (0.11, 4.36), 2: (0.53, 5.91), 3: (1.10, 7.42), 5: (1.84, 9.99)},
    3.0: {0: (0, 0.95), 1: (0, 1.88), 3: (0, 4.42), 6: (0.15, 8.47), 10: (2.63, 13.50)},
}
TABLE_X = {-2.0: (0, 0.40), 0.0: (0, 1.64), 2.0: (0.58, 3.64)}
BEAM = {"channel": "mue", "baseline_m": 30, "baseline_spread_m": 2, "resolution_constant": 0.07}
PLANE = Plane("mue")

# 40,000 trials know a probability of 0.1 to 0.0015, which moves these edges by at most 0.03.
TRIALS, MARGIN = 40_000, 0.1


def with_amplitude(dm2, amplitude):
    return js.Sterile(dm2, **PLANE.values(PLANE.mixing_of(amplitude)))


def assert_intervals(experiment, intervals):
    """Just inside each edge the mean is allowed, and just outside it is not."""
    probes = [
        (x, edge + side * MARGIN * inwards, side > 0)
        for x, edges in intervals.items()
        for edge, inwards in zip(edges, (1, -1), strict=True)
        for side in (1, -1)
        if edge > 0
    ]
    data, means, is_inside = map(np.array, zip(*probes, strict=True))
    full, null = experiment.expected(with_amplitude(50.0, np.array([1.0, 0.0])))
    points = with_amplitude(50.0, means / float(full[0] - null[0]))
    trials = js.run_trials(experiment, points, trials=TRIALS, progress=False)
    lowest = {x: js.best_fit(experiment, [x]).best.chi2 for x in intervals}
    observed = experiment.chi2(points, data[:, None]) - np.array([lowest[x] for x in data])
    critical = trials.critical_values(0.9) + trials.provenance.tie_chi2
    assert trials.failed_fits == 0
    np.testing.assert_array_equal(observed <= critical, is_inside)


def counter(background, events=200):
    return js.from_arrays(
        "one",
        **BEAM,
        edges_mev=[20, 52],
        statistics="poisson",
        events=events,
        background=background,
    )


@pytest.mark.slow
def test_no_events_over_no_background_give_2_44():
    assert_intervals(counter(0.0), {0: TABLE_IV[0.0][0]})


@pytest.mark.slow
@pytest.mark.parametrize("background", TABLE_IV)
def test_table_iv(background):
    assert_intervals(counter(background), TABLE_IV[background])


@pytest.mark.slow
def test_fits_along_the_flat_valley_of_one_bin_converge():
    one = counter(0.0, events=1000)
    points = with_amplitude(1.37, np.array([0.001, 0.003, 0.01]))
    assert js.run_trials(one, points, trials=4096, progress=False).failed_fits == 0


@pytest.mark.slow
def test_table_x():
    gaussian = js.from_arrays("one", **BEAM, edges_mev=[20, 52], events=200, errors=1.0)
    assert_intervals(gaussian, TABLE_X)


@pytest.mark.slow
def test_the_limits_that_are_drawn_for_no_events():
    one = counter(0.0)
    result = js.sensitivity(one, [0], level=0.9, trials=500, progress=False)
    rows = result.dm2 > 0.2
    full = one.expected(with_amplitude(result.dm2[rows], 1.0))[:, 0]
    for curve in ("median", "observed"):
        events = {m: result.exclusion(m, curve).upper_limit[rows] * full for m in result.methods}
        assert np.median(events["cls"]) == pytest.approx(np.log(10), abs=0.1)
        for method in ("feldman_cousins", "raster"):
            np.testing.assert_allclose(events[method], 2.44, rtol=0.12)
    assert result.failed_fits == 0

    fit = js.fit(one, [0], trials=200, grid=20, null_trials=200, progress=False)
    excluded = np.asarray(one.expected(fit.scan.points))[~fit.allowed(0.9)]
    assert excluded.min() == pytest.approx(2.44, rel=0.06)
    assert "Gaussian CLs does not apply" in str(result)
    assert "cls_gaussian" not in result.summary()["methods"]


@pytest.mark.slow
def test_a_limit_on_disappearance_holds_where_no_event_would_be_left():
    narrow = js.from_arrays(
        "narrow",
        channel="mumu",
        edges_mev=[230, 240],
        baseline_m=150,
        baseline_spread_m=5,
        statistics="poisson",
        events=100,
    )
    result = js.sensitivity(narrow, level=0.9, trials=200, grid=4, progress=False)
    at_full_phase = result.dm2.searchsorted(np.pi / 2 / 1.267 * 235 / 150)
    for method in ("feldman_cousins", "raster"):  # 1.64 sigma of 100 events is 16%.
        assert result.exclusion(method).upper_limit[at_full_phase] == pytest.approx(0.16, abs=0.04)


@pytest.mark.parametrize("background", TABLE_IV)
def test_the_quoted_table_is_the_exact_construction(background):
    counts, means = np.arange(60), np.arange(0.0025, 15, 0.005)
    chance = stats.poisson.pmf(counts, means[:, None] + background)
    rank = np.argsort(-chance / stats.poisson.pmf(counts, np.maximum(counts, background)), axis=1)
    ranked = np.take_along_axis(chance, rank, axis=1)
    is_accepted = np.take_along_axis(ranked.cumsum(axis=1) - ranked < 0.9, rank.argsort(), axis=1)
    for count, interval in TABLE_IV[background].items():
        assert means[is_accepted[:, count]][[0, -1]] == pytest.approx(interval, abs=0.011)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_a_spectrum_without_background_against_closed_forms():
    """Without background, the best amplitude at any dm2 is that which gives the observed total."""
    spectrum = js.from_arrays(
        "dump",
        **BEAM,
        edges_mev=np.linspace(20, 52, 9),
        statistics="poisson",
        events=200,
        observed=[0, 0, 1, 0, 2, 0, 0, 0],
    )
    fit = js.fit(spectrum, trials=50, grid=2, null_trials=1000, progress=False)
    assert fit.p_value.is_bound
    assert "lower bound" in str(fit)
    full = np.asarray(spectrum.expected(with_amplitude(np.geomspace(0.01, 100, 2000), 1.0)))
    generator = np.random.default_rng(0)
    for shape in full[generator.integers(700, 2000, 30)]:
        x = generator.poisson(4 * shape / shape.sum())
        mean = np.minimum(x.sum() / full.sum(axis=1, keepdims=True), 1) * full + 1e-12
        deviance = 2 * np.sum(mean - x + special.xlogy(x, x / mean), axis=1)
        assert js.best_fit(spectrum, x).best.chi2 == pytest.approx(deviance.min(), abs=0.05)

    log10 = np.linspace([-2, -3], [2, np.log10(0.5**0.5)], 801)[1::2].T
    grid = js.Sterile(10 ** log10[0][:, None], **PLANE.values(10 ** log10[1]))
    plain_sum = jax.nn.logsumexp(spectrum.log_likelihood(grid)) - np.log(400**2)
    assert js.ExactPosterior(spectrum).log_evidence() == pytest.approx(float(plain_sum), abs=0.02)
