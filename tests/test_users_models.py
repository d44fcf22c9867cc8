"""A user's model gives the right averages and its own fingerprint, or is refused by name."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsterile as js
from jaxsterile.bayesian.priors import checked_prior
from jaxsterile.physics import AveragedOscillation, Events, Independent, LogHistogram
from jaxsterile.physics.channels import PHASE_RAD

slow = pytest.mark.slow

USUAL = {"dm2": (0.01, 100), "ue4": (0.001, 0.7)}
SETTINGS = {"scale": 1.0}


def model(probability, name="mine", **parameters):
    return js.Physics(name, parameters=USUAL | parameters, null={"ue4": 0}, probability=probability)


def wave(point, baseline_m, energy_mev):
    return point.sin2_2theta_ee * jnp.sin(PHASE_RAD * point.dm2 * baseline_m / energy_mev) ** 2


def plain(channel, point, baseline_m, energy_mev):
    return 1 - wave(point, baseline_m, energy_mev)


def scaled(channel, point, baseline_m, energy_mev):
    return 1 - SETTINGS["scale"] * wave(point, baseline_m, energy_mev)


def weakened(channel, point, baseline_m, energy_mev):
    return 1 - point.share * wave(point, baseline_m, energy_mev)


def shaped(factor):
    return model(lambda _, point, at_m, mev: 1 - wave(point, at_m, mev) * factor(mev))


def rippled(channel, point, baseline_m, energy_mev):
    change = point.depth * jnp.sin(point.rate * baseline_m / energy_mev) ** 2
    return {"mue": change, "mue_bar": change / 2}.get(channel, 1 - change)


WITHOUT_TERMS = js.Physics(
    "rippled",
    parameters={"rate": (0.1, 100), "depth": (0, 1)},
    null={"depth": 0},
    probability=rippled,
)


def own(baseline_m=10, **given):
    usual = {"channel": "ee", "edges_mev": [2, 4, 6], "errors": 0.05, "baseline_spread_m": 0.5}
    return js.from_arrays("own", baseline_m=baseline_m, **(usual | given))


def test_a_fingerprint_without_tables_sees_baselines_and_antineutrinos():
    narrow = WITHOUT_TERMS.within(rate=(0.1, 1))
    beams = [own(channel=each, prediction=[1, 1], errors=0.5) for each in ("mue", "mue_bar")]
    found = [each.under(narrow).fingerprint for each in (own(10), own(11), *beams)]
    assert len(set(found)) == 4
    assert own(10).under(narrow).fingerprint == found[0]


def test_a_quadrature_gives_nan_where_it_was_not_settled():
    narrow = own().under(WITHOUT_TERMS.within(rate=(0.5, 1)))
    found = narrow.expected(narrow.point(rate=[0.5, 1, 50, 50], depth=[0.3, 0.3, 0.3, 0]))
    assert np.isfinite(found).all(axis=1).tolist() == [True, True, False, True]


@slow
@pytest.mark.usefixtures("float64")
def test_a_narrow_peak_in_energy_is_averaged_right():
    peak = shaped(lambda mev: jnp.exp(-(((mev - 5) / 0.2) ** 2)))
    exposure = Independent(LogHistogram.flat(9, 11), LogHistogram.flat(4.8, 5.1))
    averaged = AveragedOscillation.over(exposure).under(peak, ("ee",))
    middles = (np.arange(500) + 0.5) / 500
    for dm2 in (0.6, 5.0):
        point = js.Point(dm2=dm2, ue4=0.7)
        exact = peak.probability("ee", point, 9 + 2 * middles[:, None], 4.8 + 0.3 * middles[None])
        assert averaged.probability("ee", point) == pytest.approx(float(exact.mean()), abs=1e-4)


@slow
@pytest.mark.usefixtures("float64")
def test_a_quadrature_tells_distant_lines_apart():
    def probability(channel, point, baseline_m, energy_mev):
        return 1 - point.depth * jnp.where(energy_mev > 3, 1.0, 0.5)

    step = js.Physics(
        "step", parameters={"depth": (0, 1)}, null={"depth": 0}, probability=probability
    )
    lines = Events(np.linspace(0.5, 1, 5000)[:, None], np.array([1.0, 9.0]), np.ones((5000, 2)))
    averaged = AveragedOscillation.over(lines).under(step, ("ee",))
    assert averaged.probability("ee", js.Point(depth=1.0)) == pytest.approx(0.25, abs=1e-4)


@slow
@pytest.mark.usefixtures("float64")
def test_a_damping_from_zero_gets_tables_that_hold_over_all_its_decades():
    def probability(channel, point, baseline_m, energy_mev):
        phase = 1.267 * point.dm2 * baseline_m / energy_mev
        left = jnp.cos(2 * phase) * jnp.exp(-point.damping * phase)
        return 1 - point.sin2_2theta_ee * (1 - left) / 2

    exposure = Independent(LogHistogram.flat(9.9, 10.1), LogHistogram.flat(4.9, 5.1))
    averaged = AveragedOscillation.over(exposure).under(model(probability, damping=(0, 1)), ("ee",))
    assert averaged.quadrature is None
    middles = (np.arange(500) + 0.5) / 500
    for damping in (0, 1e-4, 1e-2, 1):
        point = js.Point(dm2=10.0, ue4=0.7, damping=damping)
        exact = probability("ee", point, 9.9 + 0.2 * middles[:, None], 4.9 + 0.2 * middles[None])
        assert averaged.probability("ee", point) == pytest.approx(float(exact.mean()), abs=2e-4)


def test_an_edge_in_energy_is_refused():
    with pytest.raises(js.InputError, match=r"own cannot follow.*energies does not settle"):
        own().under(shaped(lambda mev: jnp.where(mev > 3, 1.0, 0.5)))


@slow
def test_an_edit_between_any_energies_gets_its_own_table(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXSTERILE_CACHE", str(tmp_path))
    exposure = Events(np.linspace(9, 11, 5000), np.full(5000, 3.5), np.ones(5000))
    averaged = AveragedOscillation.over(exposure)
    point = js.Point(dm2=0.3, ue4=0.3)
    whole = averaged.departure("ee", point)
    for edge_mev, share in ((3, 1.0), (4, 0.5)):
        edited = shaped(lambda mev, edge_mev=edge_mev: jnp.where(mev > edge_mev, 1.0, 0.5))
        found = averaged.under(edited, ("ee",)).departure("ee", point)
        np.testing.assert_allclose(found, share * whole, atol=1e-5)


@slow
def test_a_model_is_tried_at_the_experiments_own_energies():
    def above(scale):
        def probability(channel, point, baseline_m, energy_mev):
            factor = jnp.where(energy_mev > 2e4, scale * point.share, 1.0)
            return 1 - factor * wave(point, baseline_m, energy_mev)

        return model(probability, share=(0.1, 1))

    beam = own(500, edges_mev=[1e5, 1.5e5, 2e5], baseline_spread_m=20)
    first, second = beam.under(above(1.0)), beam.under(above(0.5))
    assert "share" in first.space.parameters
    assert first.fingerprint != second.fingerprint
    point = first.point(dm2=100, ue4=0.3, share=0.5)
    np.testing.assert_allclose(1 - first.expected(point), 2 * (1 - second.expected(point)), 1e-3)
    with pytest.raises(js.InputError, match="different models"):
        js.combine(first, js.load("best").under(above(0.5)))


def test_an_experiment_keeps_the_function_that_it_was_given(monkeypatch):
    best = js.load("best")
    before = best.under(model(scaled))
    stored = pickle.dumps(before)
    monkeypatch.setitem(SETTINGS, "scale", 0.5)
    point = js.Sterile(1.0, 0.3)
    np.testing.assert_allclose(before.expected(point), best.expected(point), atol=2e-5)
    with jax.enable_x64(True):
        np.testing.assert_allclose(before.expected(point), best.expected(point), atol=2e-5)
    with pytest.raises(js.InputError, match="has changed"):
        pickle.loads(stored)


@slow
def test_a_parameter_of_one_value_is_fixed_until_it_gets_a_range():
    fixed = js.load("best").under(model(weakened, share=0.1, ue4=0.3))
    assert fixed.space.parameters == ["dm2"]
    assert fixed.point(dm2=1).as_dict() == {"dm2": 1, "ue4": 0.3, "share": 0.1}
    freed = fixed.within(share=(0, 1), ue4=(0, 0.5))
    assert list(map(str, freed.space.free[1:])) == ["ue4 from 0 to 0.5", "share from 0 to 1"]
    whole = freed.expected(freed.point(dm2=1, ue4=0.3, share=1))
    np.testing.assert_allclose(whole, js.load("best").expected(js.Sterile(1, 0.3)), atol=2e-5)


def test_a_widened_range_is_checked():
    with pytest.raises(js.InputError, match=r"within these ranges.*outside 0 to 1"):
        js.load("best").within(dm2=1).under(model(weakened, share=(0.1, 1)).within(share=(1, 9)))


def test_a_folded_range_is_reported_or_refused():
    best = js.load("best")
    for ends in ((0.8, 1), (0.5, 1)):
        with pytest.raises(js.InputError, match=r"only the amplitude.*ue4 from 0 to 0\.[67]"):
            best.within(ue4=ends)
    whole = best.within(ue4=(0, 1))
    assert "ue4 from 0 to 1 (shown from 0 to 0.707, with the same amplitudes)" in repr(whole)
    both = js.load("best", "karmen").within(ue4=(0.8, 1))
    assert both.space.in_words == ["ue4 from 0.8 to 1"]
    assert "shown from 0 to 0.6" in repr(both.part("best"))
    for each in (best, whole):
        with pytest.raises(js.InputError, match=r"end the prior's range at 0\.707"):
            checked_prior(js.Prior.log_uniform(ue4_range=(0.001, 1)), each.space)


def test_correlated_errors_do_not_hide_the_known_oscillations():
    given = {"edges_mev": np.linspace(2, 8, 13), "errors": None}
    precise = own(30, **given | {"errors": 0.001}).expected(js.NULL)
    assert (precise < 1).all()
    covariance = 0.05**2 + 0.001**2 * np.eye(12)
    np.testing.assert_array_equal(
        own(30, **given, covariance=covariance).expected(js.NULL), precise
    )


def test_the_known_oscillations_need_to_know_the_mixing():
    with pytest.raises(js.InputError, match="Name the mixing ue4, or give the model its heavy_st"):
        own(1000, baseline_spread_m=20).under(WITHOUT_TERMS.within(rate=0.1))


@pytest.mark.parametrize("name", ["3+1", "Wave-Packet"])
def test_a_built_in_name_is_refused(name):
    with pytest.raises(js.InputError, match="name of a built-in model"):
        js.load("best").under(model(plain, name))


def test_a_function_that_ignores_the_channel_is_told_so():
    for experiment in (js.load("karmen"), own(channel="mumu")):
        with pytest.raises(js.InputError, match="ignores the argument channel"):
            experiment.under(model(plain))


def test_flat_amplitudes_need_a_mixing():
    space = own().under(WITHOUT_TERMS.within(rate=(0.1, 1))).space
    with pytest.raises(js.InputError, match="needs the mixing ue4 or umu4"):
        checked_prior("flat_amplitude", space)


@slow
def test_heavy_states_give_a_mixing_of_any_name_its_share():
    table = np.array([4.0, -4.0])

    def probability(channel, point, baseline_m, energy_mev):
        amplitude = jnp.dot(table, jnp.array([point.u**2, point.u**4]))
        return 1 - amplitude * jnp.sin(PHASE_RAD * point.dm2 * baseline_m / energy_mev) ** 2

    renamed = js.Physics(
        "renamed",
        parameters={"dm2": (0.01, 100), "u": (0.001, 0.7)},
        null={"u": 0},
        probability=probability,
        heavy_states=lambda point: jnp.array([[point.dm2], [point.u**2], [0.0]]),
    )
    far = own(1000, baseline_spread_m=20)
    followed = far.under(renamed)
    table[:] = 0
    for is_double in (False, True):
        with jax.enable_x64(is_double):
            found = followed.expected(followed.point(dm2=0.05, u=0.5))
            np.testing.assert_allclose(found, far.expected(js.Sterile(0.05, 0.5)), atol=2e-5)
