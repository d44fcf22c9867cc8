"""Experiments beyond one channel with linear pulls, against the same chi2 written out in NumPy."""

from functools import cache
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxsterile as js
from jaxsterile.experiments import Source
from jaxsterile.experiments.covariances import ScaledCovariance
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Pull
from jaxsterile.experiments.predictions import OfHeavyStates, Prediction, Rate, Sum
from jaxsterile.experiments.source import Panel
from jaxsterile.kernel.terms.exact import ExactTerm
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram

slow = pytest.mark.slow

EDGES_MEV = np.linspace(300, 1100, 9)
BASELINES_M = (550, 650)
BINS = len(EDGES_MEV) - 1
SLOPE = np.linspace(-1, 1, BINS)
POINT = js.Sterile(1.3, 0.25, 0.2)


def measurement(name, prediction, observed, errors=None, **others):
    covariance = None if errors is None else np.diag(np.square(errors) * np.ones(len(observed)))
    source, panels = described(name, len(observed))
    return Measurement(source, panels, np.array(observed, float), covariance, prediction, **others)


def described(name, bins):
    return Source(name, name, "the user's", ""), (Panel("", "", "", tuple(range(bins))),)


def oscillation():
    energies = LogHistogram.flat(EDGES_MEV[:-1], EDGES_MEV[1:])
    return AveragedOscillation.over(Independent(LogHistogram.flat(*BASELINES_M), energies))


def rate(channel, events):
    return Rate(np.full(BINS, float(events)), oscillation(), channel)


@cache
def sine_squared(dm2):
    """The mean over a bin: in closed form along the baseline, and by Gauss's rule in energy."""
    x, weights = special.roots_legendre(200)
    energy_mev = EDGES_MEV[:-1, None] + np.diff(EDGES_MEV)[:, None] * (x + 1) / 2
    k = 2 * 1.266933 * dm2 / energy_mev
    return (1 - np.cos(k * 600) * np.sinc(k * 50 / np.pi)) @ weights / 4


def probability(channel, point):
    wave = sine_squared(point.dm2)
    if channel == "mue":
        return point.sin2_2theta_mue * wave
    return 1 - point[f"sin2_2theta_{channel}"] * wave


def deviance(counts, mean):
    return 2 * np.sum(mean - counts + special.xlogy(counts, counts / mean))


class Case(NamedTuple):
    experiment: js.Experiment
    pulls: int
    means: object
    """Of a point and the pulls."""
    misfit: object
    """Of the means and the data."""
    covariance: object
    """Of the means."""

    def profiled(self, point, x):
        def total(pulls):
            return self.misfit(self.means(point, pulls), x) + pulls @ pulls

        if not self.pulls:
            return total(np.zeros(0)), np.zeros(0)
        found = optimize.minimize(total, np.zeros(self.pulls), jac="3-point")
        return found.fun, found.x


def normal(experiment, pulls, means, error):
    def misfit(mean, x):
        return np.sum(((x - mean) / error) ** 2)

    return Case(experiment, pulls, means, misfit, lambda mean: error**2 * np.eye(len(mean)))


class BetaSpectrum(OfHeavyStates):
    below_endpoint_ev: np.ndarray

    def of_states(self, states):
        room = jnp.maximum(1 - states.masses_ev2[:, None] / self.below_endpoint_ev**2, 0)
        return 1 - states.electron_shares @ (1 - room**1.5)


def beta_decay():
    below_ev = np.linspace(2, 16, BINS)

    def means(point, pulls):
        return 1 - point.ue4**2 * (1 - np.maximum(1 - point.dm2 / below_ev**2, 0) ** 1.5)

    one = measurement("beta", BetaSpectrum(below_ev), np.ones(BINS), 0.003)
    return normal(js.Experiment([one]), 0, means, 0.003)


class SolarRates(OfHeavyStates):
    sees: ClassVar = ("electron_shares",)

    def of_states(self, states):
        return (1 - states.electron_shares.sum()) ** 2 * jnp.array([0.55, 0.3])


def solar():
    def means(point, pulls):
        return (1 - point.ue4**2) ** 2 * np.array([0.55, 0.3])

    one = measurement("sun", SolarRates(), [0.55, 0.3], 0.01)
    return normal(js.Experiment([one]), 0, means, 0.01)


def two_channels():
    def means(point, pulls):
        total = 200 * probability("ee", point) + 2e4 * probability("mue", point)
        return total * np.exp(0.1 * pulls[0])

    prediction = Sum((rate("ee", 200), rate("mue", 2e4)))
    flux = Pull("flux", np.full(BINS, 0.1), True)
    one = measurement("electrons", prediction, np.full(BINS, 200), pulls=(flux,))
    return Case(js.Experiment([one]), 1, means, lambda mean, x: deviance(x, mean), np.diag)


class Bent(Prediction):
    """Each pull multiplies the means by its own power of a factor."""

    plain: Prediction
    exponents: np.ndarray
    prefix: str = eqx.field(static=True, default="bend")

    def __call__(self, point):
        return self.plain(point)

    @property
    def pull_names(self):
        return tuple(f"{self.prefix}_{k}" for k in range(len(self.exponents)))

    def pulled(self, point, pulls):
        return self.plain(point) * jnp.exp(jnp.tanh(pulls / 2) @ self.exponents)


def exponents(count):
    return np.random.default_rng(2).normal(size=(count, BINS)) * 0.15 / count**0.5


def nonlinear(count=3):
    powers = exponents(count)

    def means(point, pulls):
        return 50 + 1000 * probability("mumu", point) * np.exp(np.tanh(pulls / 2) @ powers)

    prediction = Sum((Bent(rate("mumu", 1000), powers), Constant(np.full(BINS, 50.0))))
    one = measurement("bent", prediction, np.full(BINS, 1050), 20.0)
    return normal(js.Experiment([one]), count, means, 20.0)


class Constant(Prediction):
    values: np.ndarray
    channels: ClassVar = ()
    reads: ClassVar = frozenset()

    def __call__(self, point):
        return jnp.asarray(self.values)


def a_hundred_nonlinear():
    return nonlinear(100)


def beside_counts(error):
    return lambda mean: np.diag(np.r_[np.full(BINS, error**2), mean[BINS:]])


def normal_and_counts():
    def means(point, pulls):
        muons = 1000 * probability("mumu", point) * (1 + 0.1 * pulls[0]) + 15 * SLOPE * pulls[1]
        return np.r_[muons, 30 * probability("mumu", point) * np.exp(0.1 * pulls[0])]

    def misfit(mean, x):
        return np.sum(((x - mean)[:BINS] / 20) ** 2) + deviance(x[BINS:], mean[BINS:])

    flux, tilt = Pull("flux", np.full(BINS, 0.1), True), Pull("tilt", 15 * SLOPE)
    many = measurement("many", rate("mumu", 1000), np.full(BINS, 1000), 20.0, pulls=(flux, tilt))
    few = measurement("few", rate("mumu", 30), np.full(BINS, 30), pulls=(flux,))
    experiment = js.Experiment([many, few])
    return Case(experiment, 2, means, misfit, beside_counts(20))


def shape_and_rate():
    """Counts with a free normalisation share a tilt with normal data."""

    def means(point, pulls):
        counts = probability("mumu", point) * np.exp(0.1 * SLOPE * pulls[0])
        ratios = probability("mumu", point) * (1 + 0.1 * SLOPE * pulls[0])
        return np.r_[ratios, counts * 400 / counts.mean()]

    def misfit(mean, x):
        scaled = mean[BINS:] * x[BINS:].sum() / mean[BINS:].sum()
        return np.sum(((x - mean)[:BINS] / 0.03) ** 2) + deviance(x[BINS:], scaled)

    tilt = (Pull("tilt", 0.1 * SLOPE, True),)
    free = FreeNormalisation(np.zeros(BINS, int), np.ones(BINS))
    ratios = measurement("ratios", rate("mumu", 1), np.ones(BINS), 0.03, pulls=tilt)
    counts = measurement("shape", rate("mumu", 400), [400] * BINS, pulls=tilt, normalisation=free)
    experiment = js.Experiment([ratios, counts])
    return Case(experiment, 1, means, misfit, beside_counts(0.03))


def varying_with_pulls():
    fractional = 0.03**2 * 0.5 ** abs(np.subtract.outer(range(BINS), range(BINS)))

    def means(point, pulls):
        return 1000 * probability("mumu", point) * (1 + 0.08 * pulls[0]) + 30 * SLOPE * pulls[1]

    def covariance(mean):
        return fractional * np.outer(mean, mean) + np.diag(mean)

    def misfit(mean, x):
        return (x - mean) @ np.linalg.solve(covariance(mean), x - mean)

    null = np.full(BINS, 1000.0)
    pulls = Pull("flux", np.full(BINS, 0.08), True), Pull("tilt", 30 * SLOPE)
    varying = ScaledCovariance(null, fractional * 1000**2)
    prediction = rate("mumu", 1000)
    one = Measurement.with_varying(*described("beam", BINS), null, prediction, varying, pulls)
    return Case(js.Experiment([one]), 2, means, misfit, covariance)


QUICK = [beta_decay, solar, normal_and_counts]
OTHERS = [two_channels, nonlinear, a_hundred_nonlinear, shape_and_rate, varying_with_pulls]


@pytest.fixture(params=[*QUICK, *(pytest.param(e, marks=slow) for e in OTHERS)], scope="module")
def case(request):
    return request.param()


def thrown_by_hand(case, point, count):
    """Data with the right means and covariances. Counts are normal too."""
    generator = np.random.default_rng(3)
    means = np.array([case.means(point, p) for p in generator.normal(size=(count, case.pulls))])
    roots = np.linalg.cholesky(list(map(case.covariance, means)))
    return means + np.einsum("nij,nj->ni", roots, generator.normal(size=means.shape))


def test_chi2_is_the_minimum_over_the_pulls(case):
    data = thrown_by_hand(case, js.Sterile(1.0, 0.2, 0.1), 1 if case.pulls > 10 else 4)
    exact = [case.profiled(POINT, x)[0] for x in data]
    np.testing.assert_allclose(case.experiment.chi2(POINT, data), exact, rtol=1e-4, atol=2e-3)


@slow
@pytest.mark.parametrize("build", [nonlinear, shape_and_rate, varying_with_pulls])
def test_fitted_means_and_slopes_are_those_at_the_best_pulls(build):
    case = build()
    (x,) = thrown_by_hand(case, js.Sterile(1.0, 0.2, 0.1), 1)
    _, pulls = case.profiled(POINT, x)
    fitted = np.asarray(case.experiment.fitted(POINT, x), float)
    assert case.misfit(case.means(POINT, pulls), fitted) < 1e-3

    at = np.array(POINT.values)
    slopes = jax.grad(lambda values: case.experiment.chi2(js.Sterile(*values), x))(at)
    ends = [[case.profiled(js.Sterile(*at + s), x)[0] for s in (e, -e)] for e in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(slopes, np.subtract(*np.transpose(ends)) / 2e-4, 5e-3, 0.05)


@slow
def test_pseudoexperiments_have_the_moments_of_the_model(case):
    count = 20_000
    thrown = np.asarray(case.experiment.simulate(0, POINT.replace(dm2=np.full(count, 1.3))), float)
    exact = thrown_by_hand(case, POINT, count)
    spread = exact.std(axis=0)
    assert abs((thrown.mean(axis=0) - exact.mean(axis=0)) / spread).max() < 4 * (2 / count) ** 0.5
    difference = (np.cov(thrown.T) - np.cov(exact.T)) / np.outer(spread, spread)
    assert abs(difference).max() < 4 * (4 / count) ** 0.5


@pytest.mark.parametrize(("build", "varies"), [(nonlinear, False), (varying_with_pulls, True)])
def test_the_search_knows_of_a_covariance_that_varies_beside_pulls(build, varies):
    experiment = build().experiment
    (block,) = experiment.blocks
    assert ExactTerm.of(experiment, block).has_varying_covariance == varies


@slow
@pytest.mark.parametrize("build", [normal_and_counts, varying_with_pulls])
@pytest.mark.usefixtures("float64")
def test_the_likelihood_is_the_integral_over_the_pulls(build):
    case = build()
    x = thrown_by_hand(case, POINT, 1)[0].round()

    def log_density(mean):
        if build is normal_and_counts:
            counts = stats.poisson.logpmf(x[BINS:], mean[BINS:]).sum()
            return stats.norm.logpdf(x[:BINS], mean[:BINS], 20).sum() + counts
        return stats.multivariate_normal.logpdf(x, mean, case.covariance(mean))

    _, best = case.profiled(POINT, x)
    steps = np.linspace(-1, 1, 41)
    grid = best + np.stack(np.meshgrid(1.5 * steps, 3 * steps), axis=-1).reshape(-1, 2)
    logs = [log_density(case.means(POINT, p)) + stats.norm.logpdf(p).sum() for p in grid]
    exact = special.logsumexp(logs) + np.log(1.5 * 3 * 0.05**2)
    assert case.experiment.log_likelihood(POINT, x) == pytest.approx(exact, abs=0.005)


@slow
@pytest.mark.parametrize(
    ("build", "fixed"), [(solar, {}), (normal_and_counts, {}), (nonlinear, {"dm2": 1.3})]
)
def test_fits_and_trials(build, fixed):
    case = build()
    experiment = case.experiment.within(**fixed)
    (x,) = thrown_by_hand(case, POINT, 1)
    found = js.best_fit(experiment, x)
    best = js.Sterile(*map(float, found.point.values))
    assert found.best.chi2 == pytest.approx(case.profiled(best, x)[0], abs=0.01)
    assert found.best.chi2 <= case.profiled(POINT, x)[0] + 0.01
    lattice = experiment.space.point(np.ix_(*(e.steps(14) for e in experiment.space.free)))
    assert found.best.chi2 <= experiment.chi2(lattice, x).min() + 0.01

    trials = js.run_trials(experiment, POINT, trials=64, progress=False)
    assert trials.failed_fits <= 1
    assert 0.5 < trials.delta_chi2[...].mean() / len(experiment.space.parameters) < 2.5


def test_each_has_the_parameters_that_it_reads():
    assert solar().experiment.space.parameters == ["ue4"]
    assert two_channels().experiment.space.parameters == ["dm2", "ue4", "umu4"]
    assert two_channels().experiment.space.channels == ["ee", "mue"]


def test_beta_decay_tells_the_octants_apart():
    case = beta_decay()
    experiment = case.experiment.within(ue4=(0, 1))
    assert experiment.space.range_of("ue4").high == 1
    for share in (0.1, 0.9):
        point = js.Sterile(20.0, share**0.5)
        np.testing.assert_allclose(experiment.expected(point), case.means(point, ()), atol=1e-6)


@slow
def test_a_fit_of_beta_decay_finds_the_far_octant():
    case = beta_decay()
    data = case.means(js.Sterile(20.0, 0.9**0.5), ())
    found = js.best_fit(case.experiment.within(ue4=(0, 1)), data)
    assert (found.best.dm2, found.best.ue4**2) == pytest.approx((20, 0.9), rel=1e-3)


def count_equations(jaxpr):
    inner = jax.extend.core.jaxprs_in_params
    return sum(1 + sum(map(count_equations, inner(each.params))) for each in jaxpr.eqns)


def test_the_code_does_not_grow_with_the_number_of_pulls():
    def equations(count):
        experiment = nonlinear(count).experiment
        return count_equations(jax.make_jaxpr(experiment.chi2)(POINT).jaxpr)

    assert 50 < equations(100) == equations(10)


class Unnamed(Prediction):
    oscillation: AveragedOscillation

    def __call__(self, point):
        return self.oscillation.probability("ee", point)


class Typed(Prediction):
    channels: ClassVar = ("ee",)
    reads: ClassVar = frozenset({"dm2", "sin2_2theta_ee"})

    def __call__(self, point):
        return 1 - point.sin2_2theta_ee * jnp.sin(point.dm2 * PHASES_PER_EV2["bins"]) ** 2


class Retyped(Typed):
    pass


class MuonsUnannounced(OfHeavyStates):
    def of_states(self, states):
        return 1 - states.muon_shares


PHASES_PER_EV2 = {"bins": np.array([0.3, 0.5])}


def alone(prediction, bins=2):
    return js.Experiment([measurement("mine", prediction, np.ones(bins), 0.1)])


def test_nothing_is_dropped_silently():
    with pytest.raises(NotImplementedError, match="Unnamed must define"):
        alone(Unnamed(oscillation()), BINS)
    with pytest.raises(js.InputError, match=r"mine cannot follow.*written for 3"):
        alone(Typed()).under("wave_packet")
    with pytest.raises(js.InputError, match="prediction of mine must be a finite number"):
        alone(MuonsUnannounced(), 1)
    with pytest.raises(js.InputError, match="finite number in each of 3 bins"):
        alone(Typed(), 3)
    with pytest.raises(js.InputError, match="must be relative"):
        Pull("flux", np.ones(2), offset=np.ones(2))
    stateless = js.Physics(
        "stateless",
        parameters={"dm2": (0.1, 1), "ue4": (0.1, 0.5), "umu4": (0.1, 0.5), "ue5": (0.1, 0.5)},
        null={"ue4": 0},
        probability=js.probability,
    )
    with pytest.raises(js.InputError, match=r"sun cannot follow.*no heavy_states"):
        solar().experiment.under(stateless)


def test_a_fingerprint_sees_the_class_and_its_code(monkeypatch):
    before = alone(Typed()).fingerprint
    assert alone(Typed()).fingerprint == before
    assert alone(Retyped()).fingerprint != before
    monkeypatch.setitem(PHASES_PER_EV2, "bins", np.array([0.3, 0.6]))
    edited = alone(Typed())
    assert edited.fingerprint != before
