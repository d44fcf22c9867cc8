"""Priors, posteriors and networks under other models and ranges, against plain sums in float64."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxsterile as js
from jaxsterile.bayesian.coordinates import point_at
from jaxsterile.bayesian.description import histograms
from jaxsterile.cli import main
from jaxsterile.plots.bayesian import _joined_near_full_mixing

TOP = 0.5**0.5
REACTOR = {
    "channel": "ee",
    "edges_mev": np.linspace(2, 8, 21),
    "baseline_m": 20,
    "resolution_constant": 0.05,
}


def leaky(channel, point, baseline_m, energy_mev):
    """A deficit that is linear in the energy. It has neither dm2 nor a mixing."""
    return 1 - point.depth * (1 + point.tilt * (energy_mev - 0.75)) + 0 * baseline_m


def many(channel, point, baseline_m, energy_mev):
    """A deficit with five parameters."""
    return 1 - point.depth * point.a * point.b * point.c * point.d + 0 * baseline_m * energy_mev


LEAKY = js.Physics(
    "leaky",
    parameters={"depth": (0, 0.5), "tilt": (-1, 1)},
    null={"depth": 0},
    probability=leaky,
)


def middles(low, high, count, is_log=True):
    return (np.geomspace if is_log else np.linspace)(low, high, 2 * count + 1)[1::2]


def plain_sum(experiment, data=None, **axes):
    """ln B under a flat prior on a lattice of these axes, and each node's mass and values."""
    grid = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
    is_unitary = np.broadcast_to(
        grid.get("ue4", 0) ** 2 + grid.get("umu4", 0) ** 2 <= 1, grid[next(iter(grid))].shape
    )
    values = {name: each[is_unitary] for name, each in grid.items()}
    pieces = np.array_split(np.arange(is_unitary.sum()), is_unitary.sum() // 4096 + 1)
    with jax.enable_x64(True):
        points = (experiment.point(**{k: v[rows] for k, v in values.items()}) for rows in pieces)
        log_ratio = np.concatenate([experiment.log_likelihood(each, data) for each in points])
        log_ratio -= float(experiment.log_likelihood(js.NULL, data))
    return special.logsumexp(log_ratio) - np.log(log_ratio.size), special.softmax(log_ratio), values


def check_against(result, summed, tolerance=0.01):
    """The evidence, and the probability of each parameter's lower half by nodes and by marginal."""
    log_bayes_factor, mass, values = summed
    if result.log_bayes_factor is not None:
        assert result.log_bayes_factor == pytest.approx(log_bayes_factor, abs=2 * tolerance)
    for name, at in values.items():
        steps, which = np.unique(at, return_inverse=True)
        below = np.cumsum(np.bincount(which, mass))
        step = min(below.searchsorted(0.5), len(steps) - 2)
        cut = (steps[step] + steps[step + 1]) / 2
        found = result.probability(lambda point, name=name, cut=cut: point[name] < cut)
        assert found == pytest.approx(below[step], abs=tolerance), name
        edges, density = result.marginal(name)
        widths = np.diff(np.log10(edges) if result.is_log(name) else edges)
        found = np.interp(cut, edges, np.r_[0, np.cumsum(density * widths)])
        assert found == pytest.approx(below[step], abs=2 * tolerance), name


def test_named_priors_take_the_experiments_ranges():
    space = js.load("best").under("wave_packet").within(dm2=(1, 1000), ue4=0.3).space
    prior = js.Prior.log_uniform(chart=space, sigma_x_fm_range=(100, 1000))
    assert prior.ranges == {"dm2_range": (1, 1000), "sigma_x_fm_range": (100, 1000)}
    drawn = prior.sample(0, 2000)
    assert drawn.ue4 == 0.3
    assert stats.kstest(np.log10(drawn.dm2), stats.uniform(0, 3).cdf).pvalue > 1e-3
    np.testing.assert_allclose(prior.log_prob(drawn), -np.log(3), rtol=1e-5)


def test_a_prior_on_the_triangle_is_normalised_and_stays_within_it():
    space = js.load("best", "karmen").within(dm2=1, ue4=(0.1, 1), umu4=(0.1, 1)).space
    prior = js.Prior.log_uniform(chart=space)
    drawn = prior.sample(0, 4000)
    assert 0.9 < (drawn.ue4**2 + drawn.umu4**2).max() <= 1 + 1e-6
    ue4 = middles(0.1, 0.99**0.5, 10_000)
    area = np.mean(np.log10((1 - ue4**2) ** 0.5 / 0.1)) * np.log10(0.99**0.5 / 0.1)
    assert prior.log_prob(js.Sterile(1.0, 0.2, 0.9)) == pytest.approx(-np.log(area), abs=1e-3)
    _, log_jacobian = prior.from_unit(stats.qmc.Sobol(2, seed=0).random(4096))
    assert np.exp(log_jacobian).mean() == pytest.approx(area, rel=1e-3)


def test_the_quadrature_names_smc_for_five_parameters():
    parameters = {"depth": (0, 0.5), **dict.fromkeys("abcd", (0.5, 1))}
    model = js.Physics("many", parameters=parameters, null={"depth": 0}, probability=many)
    with pytest.raises(js.InputError, match="use the method 'smc'"):
        js.posterior(js.load("best").under(model))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "nuts", "smc"])
def test_a_users_model_with_linear_ranges(method, tmp_path):
    experiment = js.load("gallium").under(LEAKY)
    result = js.posterior(experiment, method=method, progress=False)
    axes = {"depth": middles(0, 0.5, 200, False), "tilt": middles(-1, 1, 100, False)}
    check_against(result, plain_sum(experiment, **axes), 0.01 if method == "exact" else 0.035)
    result.save(tmp_path / "result.h5")
    assert js.load_result(tmp_path).summary() == result.summary()
    assert js.plots.credible_regions(result, plane="depth").get_xscale() == "linear"
    assert "tilt" in result.to_xarray()


@pytest.mark.slow
@pytest.mark.parametrize("names", [["gallium"], ["gallium", "karmen"]])
def test_wave_packets(names):
    experiment = js.load(*names).under("wave_packet")
    axes = {"dm2": middles(0.01, 100, 160), "ue4": middles(0.001, TOP, 150)[-40:]}
    axes["sigma_x_fm"] = middles(10, 1e5, 16)
    if "karmen" in names:
        axes["umu4"] = middles(0.001, TOP, 24)
    log_bayes_factor, *rest = plain_sum(experiment, **axes)
    result = js.posterior(experiment, progress=False)
    check_against(result, (log_bayes_factor + np.log(40 / 150), *rest))
    (note,) = js.plots.credible_regions(result, plane="ee").texts
    assert note.get_text().startswith("Marginalised") and "sigma_x" in note.get_text()
    assert result.diagnostics["effective_samples"] >= 4000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranges", "axes"),
    [
        ({"dm2": 1.3}, {"ue4": middles(0.001, TOP, 2000)}),
        ({"ue4": 0.3}, {"dm2": middles(0.01, 100, 2000)}),
        ({"dm2": (3, 1000)}, {"dm2": middles(3, 1000, 300), "ue4": middles(0.001, TOP, 300)}),
    ],
)
def test_chosen_ranges(ranges, axes):
    experiment = js.load("gallium").within(**ranges)
    result = js.posterior(experiment, progress=False)
    check_against(result, plain_sum(experiment, **axes))
    assert result.provenance.parameters == list(axes)
    assert js.plots.credible_regions(result).collections


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "nuts"])
def test_both_octants_of_the_triangle(method):
    experiment = js.load("gallium", "karmen").within(dm2=3, ue4=(0.1, 1), umu4=(0.003, 1))
    result = js.posterior(experiment, method=method, progress=False)
    ue4, umu4 = middles(0.1, (1 - 0.003**2) ** 0.5, 1500), middles(0.003, 0.99**0.5, 120)
    summed = plain_sum(experiment, ue4=ue4, umu4=umu4)
    tolerance = 0.01 if method == "exact" else 0.03
    check_against(result, summed, tolerance)
    large = summed[1][summed[2]["ue4"] > TOP].sum()
    assert large > 0.05
    assert result.probability(lambda point: point.ue4 > TOP) == pytest.approx(large, abs=tolerance)


@pytest.mark.slow
def test_appearance_has_no_false_spikes(load):
    experiment = load("appearance")
    result = js.posterior(experiment, progress=False)
    mixings = middles(0.0125, TOP, 56)
    axes = {"dm2": middles(10**-1.4, 0.1, 16), "ue4": mixings, "umu4": mixings}
    log_mean, mass, _ = plain_sum(experiment, **axes)
    share = 0.4 / 4 * (np.log(TOP / 0.0125) / np.log(TOP / 0.001)) ** 2
    per_decade = mass.reshape(16, -1).sum(axis=1) / 0.025
    per_decade *= share * np.exp(log_mean - result.log_bayes_factor)
    edges, density = result.marginal("dm2")
    found = np.interp(np.log(axes["dm2"]), np.log(edges[:-1] * edges[1:]) / 2, density)
    np.testing.assert_allclose(found, per_decade, atol=0.03)


def test_a_map_on_the_priors_edge_is_flagged():
    result = js.posterior(js.load("gallium").within(ue4=(0.001, 0.2)), progress=False)
    assert result.map_on_edge == ["ue4"] == result.summary()["map_on_edge"]
    assert "prior's edge" in str(result)
    assert "prior's edge" in js.plots.credible_regions(result).get_legend_handles_labels()[1][-1]


def test_noisy_weights_leave_a_plateau_flat_and_a_narrow_peak_whole():
    def truth(log10_dm2):
        return 1 + 20 * np.exp(-(((log10_dm2 - 1) / 0.03) ** 2) / 2)

    prior = js.Prior.log_uniform(chart=js.Volume())
    nodes = stats.qmc.scale(stats.qmc.Sobol(3, seed=0).random(2**17), *prior.bounds)
    weights = truth(nodes[:, 0]) * np.random.default_rng(0).exponential(size=len(nodes))
    (histogram,) = (each for each in histograms(prior, nodes, weights) if each.plane_name == "ee")
    density = histogram.filled_without_noise(point_at(nodes, prior.chart), weights)
    on_plateau, on_peak = density.dm2 < 3, abs(np.log10(density.dm2) - 1) < 0.01
    ratio = density.values / truth(np.log10(density.dm2))[:, None]
    ratio /= ratio[on_plateau].mean()
    assert ratio[on_plateau].std() < 0.04
    assert ratio[on_peak].mean() == pytest.approx(1, abs=0.04)


@pytest.mark.slow
def test_reweighting_draws_to_their_own_prior_keeps_their_regions():
    result = js.posterior(js.load("gallium", "karmen"), method="smc", samples=1000, progress=False)
    for name, density in result.reweighted("log_uniform").densities.items():
        np.testing.assert_allclose(density.mass, result.densities[name].mass, atol=1e-4)


@pytest.mark.parametrize("width", [0.02, 0.06])
def test_noisy_weights_leave_islands_their_area(width):
    def along_dm2(log10_dm2):
        islands = stats.norm.pdf(log10_dm2[:, None], [-0.5, 0.3, 1.0, 1.5], width)
        return islands @ [0.6, 0.3, 0.07, 0.03]

    prior, grid = js.Prior.log_uniform(chart=js.Volume()), np.linspace(-2, 2, 40_001)
    unit, below = stats.qmc.Sobol(3, seed=0).random(2**18), along_dm2(grid).cumsum()
    mixings = stats.norm.ppf(unit[:, 1:], [-1, -1.5], 0.1)
    nodes = np.c_[np.interp(unit[:, 0], below / below[-1], grid), mixings]
    weights = np.random.default_rng(0).exponential(size=len(nodes))
    (cells,) = (each for each in histograms(prior, nodes, weights) if each.plane_name == "ee")
    found = cells.filled_without_noise(point_at(nodes, prior.chart), weights)
    along_mixing = stats.norm.pdf(np.log10(cells.mixing), -1, 0.1)
    mass = np.outer(along_dm2(np.log10(cells.dm2)), along_mixing) * cells.areas
    truth = replace(cells, mass=mass / mass.sum())
    for level in (0.95, 0.99):
        ours, true = (cells.areas[d.values >= d.threshold(level)].sum() for d in (found, truth))
        assert ours == pytest.approx(true, rel=0.03)


@pytest.mark.parametrize(("centre", "is_joined"), [(0.95, False), (0.3, True)])
def test_an_amplitudes_figure_tames_its_pole_and_keeps_a_peak(centre, is_joined):
    edges = np.geomspace(0.01, 1, 2001)
    density = stats.norm.pdf(edges[1:], centre, 0.005)
    density[-1] += 200 * is_joined
    _, drawn = _joined_near_full_mixing(edges, density)
    assert drawn.max() == density[:-1].max()


@pytest.mark.slow
def test_a_marginalised_region_is_as_small_as_a_plain_sums():
    experiment = js.load("gallium", "karmen")
    result = js.posterior(experiment, progress=False)
    axes = {"dm2": middles(0.01, 100, 400), "ue4": middles(0.1, TOP, 80)}
    _, mass, _ = plain_sum(experiment, **axes, umu4=middles(0.001, TOP, 24))
    ranked = np.cumsum(np.sort(mass.reshape(400 * 80, -1).sum(axis=1))[::-1])
    cell = 4 / 400 * np.log10(TOP / 0.1) / 80
    for level in (0.68, 0.99):
        area = result.densities["ee"].areas[result.region(level, "ee")].sum()
        assert area == pytest.approx(ranked.searchsorted(level) * cell, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("events", [1e6, 1e9])
@pytest.mark.parametrize(
    "noise", [{"errors": "statistical"}, {"statistics": "poisson"}], ids=["normal", "counts"]
)
@pytest.mark.parametrize("model", ["3+1", "wave_packet"])
def test_a_very_strong_signal(events, noise, model):
    experiment = js.from_arrays("x", **REACTOR, prediction=np.full(20, events), **noise)
    experiment = experiment.under(model)
    if model == "wave_packet":
        experiment = experiment.within(sigma_x_fm=(1e4, 1e5))
    truth = {"dm2": 1.3, "ue4": 0.2} | ({"sigma_x_fm": 3e4} if model == "wave_packet" else {})
    with jax.enable_x64(True):
        data = np.rint(experiment.expected(experiment.point(**truth)))
    result = js.posterior(experiment, data, progress=False)
    reach = {"dm2": 3 / events**0.5, "ue4": 10 / events**0.5}
    axes = {k: middles(truth[k] / np.exp(r), truth[k] * np.exp(r), 100) for k, r in reach.items()}
    share = 4 * reach["dm2"] * reach["ue4"] / np.log(1e4) / np.log(TOP / 0.001)
    if model == "wave_packet":
        axes["sigma_x_fm"] = middles(1e4, 1e5, 40)
    log_mean, *rest = plain_sum(experiment, data, **axes)
    check_against(result, (log_mean + np.log(share), *rest))
    batch = js.ExactPosterior(experiment).log_bayes_factor(data)
    assert batch == pytest.approx(log_mean + np.log(share), abs=0.05)


@pytest.mark.slow
def test_a_hundred_pulls_are_one_site_and_keep_their_names():
    from numpyro import handlers

    shifts = 0.003 * np.random.default_rng(0).uniform(size=(100, 20))
    pulls = {f"p{number}": shift for number, shift in enumerate(shifts)}
    experiment = js.from_arrays(
        "x", **REACTOR, prediction=np.ones(20), observed=np.ones(20), errors=0.02, pulls=pulls
    ).within(dm2=1.3)
    sites = handlers.trace(handlers.seed(js.bayesian.model, 0)).get_trace(experiment)
    assert sites["pulls_0"]["value"].shape == (100,)
    result = js.posterior(experiment, method="nuts", samples=1000, progress=False)
    assert [each.name for each in result.nuisances] == list(experiment.blocks[0].pull_names)
    check_against(result, plain_sum(experiment, ue4=middles(0.001, TOP, 1000)), 0.06)


@pytest.mark.slow
def test_commands_follow_the_model_and_the_ranges(tmp_path):
    chosen = ["--physics", "wave_packet", "--range", "dm2=1.3"]
    assert main(["posterior", "best", *chosen, "--out", str(tmp_path / "exact")]) == 0
    summary = json.loads((tmp_path / "exact" / "summary.json").read_text())
    assert list(summary["map"]) == ["ue4", "sigma_x_fm", "sin2_2theta_ee"]
    assert main(["simulate", "best", *chosen, "-n", "50000", "--out", str(tmp_path / "file")]) == 0
    sizes = ["--epochs", "12", "--width", "32"]
    trained = str(tmp_path / "npe")
    assert main(["train", "--simulations", str(tmp_path / "file"), *sizes, "--out", trained]) == 0
    assert js.load_result(trained).provenance.settings["summary"] == "plain"
    assert main(["compare", trained, "--test-size", "60", "--out", str(tmp_path / "scores")]) == 0
    assert js.load_result(tmp_path / "scores").summary()["estimators"]["npe"]["gap"] < 0.25
    command = ["posterior", "--estimator", trained, "--out", str(tmp_path / "learnt")]
    assert main([*command, "--range", "dm2=2"]) == 2
    assert main(command) == 0


def measure(key, point):
    return jnp.array([point.depth, point.tilt]) + 0.05 * jax.random.normal(key, (2,))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["npe", "fmpe", "npse", "dnre"])
def test_a_network_learns_one_linear_parameter(method):
    simulator = js.Simulator(measure, physics=LEAKY).within(depth=0.2)
    estimator = js.train(simulator, method, epochs=40, width=32, progress=False)
    result = estimator.posterior(simulator, [0.2, -0.4])
    assert stats.norm.fit(result.draws.tilt) == pytest.approx((-0.4, 0.05), abs=0.02)
    assert result.map.tilt == pytest.approx(-0.4, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["npe", "dnre"])
def test_a_network_of_four_parameters_is_normalised(method):
    experiment = js.load("best", "karmen").under("wave_packet")
    estimator = js.train(experiment, method, epochs=2, width=16, progress=False)
    prior = estimator.check(experiment)
    drawn = prior.sample(0, 50_000)
    ratios = np.exp(estimator.log_prob(drawn) - prior.tabulated(drawn))
    assert ratios.mean() == pytest.approx(1, abs=0.02 + 4 * stats.sem(ratios))
    assert estimator.posterior(experiment, samples=1000).map.names[-1] == "sigma_x_fm"


@pytest.mark.slow
def test_network_trials_with_dm2_fixed_follow_the_exact_statistic():
    experiment = js.load("best").within(dm2=3)
    dnre = js.train(experiment, "dnre", epochs=12, width=32, progress=False)
    result = js.network_fit(experiment, dnre, trials=200, grid=6, progress=False)
    allowed = result.scan.mixing[result.allowed(0.9)[0]]
    exact = js.fit(experiment, trials=200, grid=6, null_trials=200, progress=False)
    expected = exact.scan.mixing[exact.allowed(0.9)[0]]
    np.testing.assert_allclose(allowed[[0, -1]], expected[[0, -1]], atol=0.04)


def test_networks_refuse_what_they_cannot_follow():
    both = js.load("best", "karmen")
    with pytest.raises(js.InputError, match="narrow them with within"):
        js.train(both.within(ue4=(0, 1), umu4=(0, 1)))
    with pytest.raises(js.InputError, match="use the summary 'plain'"):
        js.train(both.within(dm2=1), summary="matched_filter")
    with pytest.raises(js.InputError, match="reads tilt"):
        js.Simulator(measure, physics=LEAKY, parameters=["depth"])
