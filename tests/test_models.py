"""What every model must do, and how a user chooses one, its points and its ranges."""

import os
import pickle
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import special

import jaxsterile as js
from jaxsterile.experiments import gallium
from jaxsterile.experiments.catalogue import best
from jaxsterile.experiments.registry import entries
from jaxsterile.kernel.storing import identity_of
from jaxsterile.physics import AveragedOscillation, Events, Independent, LogHistogram, Stacked
from jaxsterile.physics.channels import PHASE_RAD, TRANSITIONS, without_oscillation
from jaxsterile.physics.histograms import LOG_STEP
from jaxsterile.physics.points import named_point
from jaxsterile.physics.registry import built_in_models, chosen_physics
from jaxsterile.physics.survey import random_values
from jaxsterile.physics.term_sums import largest_term_error
from jaxsterile.physics.terms import Term

slow = pytest.mark.slow

USUAL = {"dm2": (0.01, 100), "ue4": (0.001, 0.7), "umu4": (0.001, 0.7)}
NO_MIXING = {"ue4": 0, "umu4": 0}
ELECTRON = {"parameters": {"dm2": (0.01, 100), "ue4": (0.001, 0.7)}, "null": {"ue4": 0}}
BASELINES_M, ENERGIES_MEV = (2.0, 3.0), ([2.0, 5.0], [3.0, 6.0])


def by_hand(channel, point, baseline_m, energy_mev):
    wave = jnp.sin(1.266933 * point.dm2 * baseline_m / energy_mev) ** 2
    if channel in ("mue", "mue_bar"):
        return 4 * point.ue4**2 * point.umu4**2 * wave
    share = {"ee": point.ue4, "mumu": point.umu4}[channel] ** 2
    return 1 - 4 * share * (1 - share) * wave


def of_amplitude(channel, point, wave):
    """The probability, given what the fourth state's amplitude is multiplied by on its way."""
    if channel in ("mue", "mue_bar"):
        return abs(point.ue4 * point.umu4 * (wave - 1)) ** 2
    return abs(1 + {"ee": point.ue4, "mumu": point.umu4}[channel] ** 2 * (wave - 1)) ** 2


def decaying(channel, point, baseline_m, energy_mev):
    phase = PHASE_RAD * point.dm2 * baseline_m / energy_mev
    return of_amplitude(
        channel, point, jnp.exp(-2 * phase * (1j + point.width_ev / point.dm2**0.5))
    )


def in_matter(channel, point, baseline_m, energy_mev):
    """A potential, so that L/E alone is not enough, with the other sign for antineutrinos."""
    potential = point.potential * (-1 if channel == "mue_bar" else 1)
    phase = PHASE_RAD * point.dm2 * baseline_m / energy_mev + potential * baseline_m
    return of_amplitude(channel, point, jnp.exp(-2j * phase))


def without_a_splitting(channel, point, baseline_m, energy_mev):
    return of_amplitude(channel, point, jnp.exp(-baseline_m / energy_mev / point.length))


def electron_model(scale=1.0):
    def probability(channel, point, baseline_m, energy_mev):
        if channel != "ee":
            raise NotImplementedError("only electrons")
        phase = 1.267 * scale * point.dm2 * baseline_m / energy_mev
        return 1 - 4 * point.ue4**2 * (1 - point.ue4**2) * jnp.sin(phase) ** 2

    return js.Physics("mine", **ELECTRON, probability=probability)


def users(name, probability, **parameters):
    parameters = {key: ends for key, ends in (USUAL | parameters).items() if ends}
    return js.Physics(name, parameters=parameters, null=NO_MIXING, probability=probability)


MODELS = {
    **built_in_models(),
    "by_hand": users("by_hand", by_hand),
    "decaying": users("decaying", decaying, width_ev=(0.01, 1)),
    "in_matter": users("in_matter", in_matter, dm2=(0.1, 10), potential=(-0.3, 0.3)),
    "no_dm2": users("no_dm2", without_a_splitting, dm2=None, length=(0.1, 10)),
}
QUICK = ("3+1", "by_hand")


@pytest.fixture(
    params=[pytest.param(name, marks=[] if name in QUICK else slow) for name in MODELS],
    scope="module",
)
def model(request):
    return MODELS[request.param]


def random_points(model, count):
    return named_point(**random_values(model.ranges, np.random.default_rng(5), count))


def nodes(low, high, count):
    x, weights = special.roots_legendre(count)
    return low + (high - low) * (x + 1) / 2, weights / 2


@pytest.mark.usefixtures("float64")
def test_probabilities_lie_within_0_and_1_and_vanish_at_the_null(model):
    generator = np.random.default_rng(1)
    baseline_m, energy_mev = 10 ** generator.uniform([[-1], [0]], [[4], [4]], (2, 2000))
    points = random_points(model, 2000)
    nulls = points.replace(ue4=0 * points.ue4, umu4=0 * points.umu4)

    @jax.jit
    def probabilities(points):
        return {
            each: model.probability(each, points, baseline_m, energy_mev) for each in TRANSITIONS
        }

    found, at_null = jax.device_get([probabilities(points), probabilities(nulls)])
    for transition in TRANSITIONS:
        assert found[transition].min() >= -1e-12
        assert found[transition].max() <= 1 + 1e-12
        assert np.ptp(found[transition]) > 0.1
        np.testing.assert_allclose(at_null[transition], without_oscillation(transition), atol=1e-12)
    assert (found["mumu"] + found["mue"]).max() <= 1 + 1e-12


@pytest.mark.parametrize("name", built_in_models())
def test_terms_add_up_to_the_probability(name):
    assert largest_term_error(built_in_models()[name], TRANSITIONS, (1, 1000), points=100) < 1e-4


def test_wrong_terms_are_refused_however_faint_the_appearance():
    ours = built_in_models()["3+1"]
    faint = {"dm2": (0.01, 100), "ue4": (0.001, 0.05), "umu4": (0.001, 0.05)}
    (term,) = ours.terms
    for wrong in (
        Term(lambda channel, point: 0.9 * term.weight(channel, point)),
        Term(term.weight, splitting=lambda point: 2 * point.dm2),
    ):
        null = {"ue4": 0, "umu4": 0}
        model = js.Physics(
            "mine", parameters=faint, null=null, probability=ours.probability, terms=[wrong]
        )
        with pytest.raises(js.InputError, match="terms differs from its probability"):
            js.load("karmen").under(model)


def test_terms_that_differ_from_the_probability_are_refused():
    def probability(channel, point, baseline_m, energy_mev):
        phase_rad = PHASE_RAD * point.dm2 * baseline_m / energy_mev
        return 1 - point.sin2_2theta_ee * jnp.sin(phase_rad) ** 2

    def with_share(share):
        return js.Physics(
            "mine",
            parameters={"dm2": (0.01, 100), "ue4": (0.001, 0.7)},
            null={"ue4": 0},
            probability=probability,
            terms=[Term(lambda channel, point: -share * point.sin2_2theta_ee)],
        )

    best = js.load("best")
    with pytest.raises(js.InputError, match=r"best.*terms differs from its probability"):
        best.under(with_share(0.99))
    right, nearly = best.under(with_share(1.0)), best.under(with_share(0.99999))
    point = js.Sterile(1.3, 0.3)
    assert right.chi2(point) == pytest.approx(float(best.chi2(point)), rel=1e-4)
    assert identity_of(right) != identity_of(nearly)


@pytest.mark.usefixtures("float64")
def test_averages_match_brute_force(model):
    exposure = Independent(LogHistogram.flat(*BASELINES_M), LogHistogram.flat(*ENERGIES_MEV))
    plain = AveragedOscillation.over(exposure, antineutrino_share=[0, 1])
    averaged = plain.under(model, ("ee", "mumu", "mue"))
    baseline_m, along_l = nodes(*BASELINES_M, 120)
    energy_mev, along_e = nodes(*np.array(ENERGIES_MEV)[..., None], 120)

    def both_ways(point):
        def exact(transition, row):
            values = model.probability(transition, point, baseline_m[:, None], energy_mev[row])
            return along_l @ values @ along_e

        ours = [averaged.probability(channel, point) for channel in ("ee", "mumu", "mue")]
        pairs = ("ee", "ee"), ("mumu", "mumu"), ("mue", "mue_bar")
        return jnp.array(ours), jnp.array([[exact(a, 0), exact(b, 1)] for a, b in pairs])

    ours, exact = jax.jit(jax.vmap(both_ways))(random_points(model, 100))
    np.testing.assert_allclose(ours, exact, atol=2e-4)


@slow
def test_an_experiment_under_it_has_a_null_and_slopes(model):
    plain = js.load("best")
    experiment = plain.under(model)
    assert experiment.chi2(js.NULL) == pytest.approx(float(plain.chi2(js.NULL)), rel=1e-5)
    assert experiment.fingerprint == pickle.loads(pickle.dumps(experiment)).fingerprint
    point = experiment.space.point_with(ue4=0.3)
    slope = jax.grad(lambda ue4: experiment.chi2(point.replace(ue4=ue4)))(0.3)
    with jax.enable_x64(True):
        above, below = experiment.chi2(point.replace(ue4=np.array([0.3001, 0.2999])))
    assert slope == pytest.approx(float(above - below) / 2e-4, rel=2e-3)


@pytest.mark.parametrize(
    ("amplitude", "dm2", "baseline_m", "energy_mev", "sigma_x_fm", "survival"),
    [
        (0.1, 1.4, 24, 4, 210, 0.948329),
        (0.4, 1.9, 0.5, 0.747, 210, 0.774437),
        (0.1, 1.4, 24, 4, 67, 0.950000),
    ],
)
def test_wave_packet_values(amplitude, dm2, baseline_m, energy_mev, sigma_x_fm, survival):
    model = chosen_physics("wave_packet")
    values = js.Sterile.from_amplitude(dm2, amplitude).as_dict() | {"sigma_x_fm": sigma_x_fm}
    found = model.probability("ee", model.point(values, {}), baseline_m, energy_mev)
    assert found == pytest.approx(survival, abs=1e-6)


def test_large_wave_packets_are_plane_waves():
    plain = js.load("best")
    packet, dm2 = plain.under("wave_packet"), np.geomspace(0.01, 100, 50)
    large = packet.expected(packet.point(dm2=dm2, ue4=0.3, sigma_x_fm=1e9))
    np.testing.assert_allclose(large, plain.expected(js.Sterile(dm2, 0.3)), atol=3e-5)


@slow
def test_wave_packets_close_the_gap_in_the_region_of_best():
    # The chi2 of Arguelles et al., "Impact of wave packet separation in low-energy sterile
    # neutrino searches", with their values at 210 fm. Their outer zone is taller than ours.
    packet = js.load("best").under("wave_packet")
    point = js.Sterile.from_amplitude([0.5, 1.25, 1.9, 3.3], [0.4, 0.34, 0.4, 0.42])

    def their_chi2(sigma_x_fm):
        ratios = packet.expected(packet.point(**point.as_dict(), sigma_x_fm=sigma_x_fm))
        rates = np.asarray(ratios) * [69.41, 72.59]
        variances = np.square([2.5, 2.7]) + 2 * (0.02 * rates) ** 2
        return (([54.9, 55.6] - rates) ** 2 / variances).sum(axis=1)

    np.testing.assert_allclose(their_chi2(210), [10.54, 3.38, 0.61, 0.31], atol=0.45)
    assert their_chi2(1e9)[2] > 6.18


@slow
@pytest.mark.usefixtures("float64")
def test_wave_packets_in_gallium_match_a_sum_over_baselines_and_lines():
    packet = js.load("best").under("wave_packet")
    lines_mev, branching, cross_section = np.transpose(gallium._LINES["Cr51"])
    shares = branching * cross_section
    for sigma_x_fm in (3.0, 67.0, 210.0, 500.0, 2e4):
        point = packet.point(dm2=1.9, ue4=0.33, sigma_x_fm=sigma_x_fm)
        exact = []
        for zone in best.zone_baselines():
            at_m = zone.centres[:, None]
            damping = np.exp(-((1000 * 1.9 * at_m / (32**0.5 * lines_mev**2 * sigma_x_fm)) ** 2))
            wave = (1 - np.cos(2 * PHASE_RAD * 1.9 * at_m / lines_mev) * damping) / 2
            mean = np.average(np.average(wave, 1, shares), weights=zone.weights[0])
            exact.append(1 - point.sin2_2theta_ee * mean)
        np.testing.assert_allclose(packet.expected(point), exact, atol=5e-5)


@pytest.mark.parametrize(
    "name",
    ["best", *(pytest.param(name, marks=slow) for name in ("danss", "karmen", "miniboone"))],
)
def test_three_plus_one_typed_by_hand_gives_the_built_in_chi2(load, name):
    experiment = load(name)
    typed = experiment.under(MODELS["by_hand"])
    points = js.Sterile(np.geomspace(0.01, 100, 60)[:, None], [0.02, 0.1, 0.3], 0.12)
    assert typed.space.parameters == experiment.space.parameters
    assert typed.space.plane_names == experiment.space.plane_names
    np.testing.assert_allclose(typed.chi2(points), experiment.chi2(points), rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("icecube", "it is a map"),
        ("lsnd_table", "it is a map"),
        pytest.param("minos", "all four flavours", marks=slow),
    ],
)
def test_an_experiment_that_cannot_follow_a_model_is_named(load, name, reason):
    with pytest.raises(js.InputError, match=f"{name} cannot follow the model 'wave_.*{reason}"):
        load(name, "best").under("wave_packet")


def test_toys_and_maps_keep_their_model_and_range(load):
    with pytest.raises(js.InputError, match=r"oscillatory_ee cannot follow.*no baselines"):
        js.toy("oscillatory").under("wave_packet")
    with pytest.raises(js.InputError, match=r"icecube cannot follow.*only dm2 from 0.01 to 100"):
        load("icecube").within(dm2=(0.1, 1000))


def test_a_missing_channel_is_named():
    with pytest.raises(js.InputError, match=r"karmen cannot.*'mue'.*only electrons"):
        js.load("karmen").under(electron_model())


@pytest.mark.parametrize(
    ("probability", "message"),
    [
        (lambda channel, point, baseline_m, energy_mev: 0.9, "at its null point.* 0.9, not 1"),
        (lambda channel, point, baseline_m, energy_mev: None, "one real number"),
        (lambda channel, point, baseline_m, energy_mev: 1 - point.theta, "no parameter 'theta'"),
        (lambda channel, point, baseline_m, energy_mev: 1 - np.sin(point.ue4), "jax.numpy"),
        (lambda channel, point, baseline_m, energy_mev: (1 - 9 * point.ue4) ** 0.5, "NaN"),
        (lambda channel, point, baseline_m, energy_mev: 1 - 9 * point.ue4, "outside 0 to 1"),
    ],
)
def test_an_unsound_probability_is_refused(probability, message):
    with pytest.raises(js.InputError, match=f"best cannot follow the model 'bad'.*{message}"):
        js.load("best").under(js.Physics("bad", **ELECTRON, probability=probability))


@slow
def test_an_average_that_does_not_settle_is_refused():
    def chirp(channel, point, baseline_m, energy_mev):
        return 1 - point.ue4**2 * jnp.sin(point.rate * 1e4 * (baseline_m / energy_mev) ** 2) ** 2

    parameters = {"rate": (1, 100), "ue4": (0.01, 0.7)}
    model = js.Physics("chirp", parameters=parameters, null={"ue4": 0}, probability=chirp)
    with pytest.raises(js.InputError, match=r"best cannot follow.*does not settle"):
        js.load("best").under(model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {}}, "1 to 8 names"),
        ({"parameters": {"ue4": (0.7, 0.1)}}, "must rise"),
        ({"parameters": {"ue4": (0.1, 2)}}, "ue4 must lie between 0 and 1"),
        ({"parameters": {"ue4": 0.1, "dm2": (1, 1e5)}}, "dm2 must lie between"),
        ({"parameters": {"my width": (1, 2)}}, "a Python name"),
        ({"parameters": {"shape": (1, 2)}}, "rename the parameter"),
        ({"null": {}}, "switch oscillation off"),
        ({"null": {"theta": 0}}, "null names 'theta'"),
        ({"null": {"ue4": (0, 0.1)}}, "one value"),
        ({"probability": 0.5}, "must be a function"),
        ({"heavy_states": 0.5}, "must be a function"),
        ({"planes": ["tautau"]}, "planes must be some of"),
    ],
)
def test_a_bad_model_is_refused(changes, message):
    with pytest.raises(js.InputError, match=message):
        js.Physics("bad", **(ELECTRON | {"probability": by_hand} | changes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.under("3+7"), r"unknown model '3\+7': choose from 3\+1, wave_packet"),
        (lambda e: e.under(by_hand), "expected a Physics"),
        (lambda e: e.under("absent.py"), "there is no file absent.py"),
        (lambda e: e.point(ue4=0.1), "needs dm2"),
        (lambda e: e.point(dm2=1, sigma_x_fm=3), "no parameter 'sigma_x_fm': it has dm2, ue4"),
        (lambda e: e.point(dm2=-1), "dm2 must lie between 0 and 1000"),
        (lambda e: e.point(dm2=1, ue4=0.8, umu4=0.8), r"ue4\^2 \+ umu4\^2"),
        (lambda e: e.point(dm2=[1, 2], ue4=[0.1] * 3), "mismatched shapes"),
        (lambda e: e.chi2((1.0, 0.1)), "expected a point"),
        (lambda e: e.chi2(js.Point(dm2=1, ue4=0.1, width=2)), "no parameter 'width'"),
        (lambda e: e.within(mass=(1, 2)), "no parameter 'mass'"),
        (lambda e: e.within(dm2=(10, 1)), "must rise"),
        (lambda e: e.within(dm2=(0, 1)), "between 0.0001 and 1000"),
        (lambda e: e.within(dm2=(1, 2000)), "between 0.0001 and 1000"),
        (lambda e: e.within(dm2=(1, 2, 3)), r"\(low, high\) or one value"),
        (lambda e: e.within(dm2=np.nan), r"\(low, high\) or one value"),
        (lambda e: e.within(dm2="wide"), "must be real numbers"),
        (lambda e: e.within(ue4=0.9, umu4=0.9), "leave no point"),
        (lambda e: js.combine(e.within(dm2=1), js.load("karmen").within(dm2=2)), "ranges of dm2"),
        (lambda e: js.combine(e.under("wave_packet"), js.load("karmen")), "different models"),
        (lambda e: e.under("wave_packet").chi2(js.Sterile(1, 0.1)), "needs sigma_x_fm"),
    ],
)
def test_bad_choices_are_refused(call, message):
    with pytest.raises(js.InputError, match=message):
        call(js.load("best"))


def test_ranges_stay_through_other_choices():
    narrow = js.load("best").within(dm2=(0.5, 5))
    for each in (narrow.under("wave_packet"), js.combine(js.load("karmen"), narrow).part("best")):
        assert (each.space.dm2.low, each.space.dm2.high) == (0.5, 5)
    fixed = narrow.under("wave_packet").within(sigma_x_fm=210, dm2=1.3)
    assert fixed.space.parameters == ["ue4"]
    assert fixed.point(ue4=0.2).as_dict() == {"dm2": 1.3, "ue4": 0.2, "umu4": 0, "sigma_x_fm": 210}
    assert fixed.under("3+1").fingerprint == js.load("best").within(dm2=1.3).fingerprint


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_two_flavour_range_holds_the_amplitudes_that_both_mixings_allow(ends):
    electron, muon = sorted(ends[:2]), sorted(ends[2:])
    assume(min(np.ptp(electron), np.ptp(muon)) > 0.01 and np.hypot(electron[0], muon[0]) < 0.99)
    space = js.load("karmen").within(ue4=electron, umu4=muon).space
    # A range that starts at or below the default one reaches down to 0.
    ue4, umu4 = np.ix_(
        *(np.linspace(low * (low > 1e-3), high, 500) for low, high in (electron, muon))
    )
    allowed = (4 * ue4**2 * umu4**2)[ue4**2 + umu4**2 <= 1]
    (free,) = (each for each in space.free if each.name == "ue4")
    reached = [space.point([1.0, end]).sin2_2theta_mue for end in (free.lowest, free.high)]
    np.testing.assert_allclose(reached, [allowed.min(), allowed.max()], atol=0.01)


MODEL_FILE = """
    import jax.numpy as jnp
    import jaxsterile as js

    SCALE = 1.267

    def probability(channel, point, baseline_m, energy_mev):
        phase = SCALE * point.dm2 * baseline_m / energy_mev
        return 1 - 4 * point.ue4**2 * (1 - point.ue4**2) * jnp.sin(phase) ** 2

    PHYSICS = js.Physics(
        "mine",
        parameters={"dm2": (0.01, 100), "ue4": (0.001, 0.7)},
        null={"ue4": 0},
        probability=probability,
    )
"""


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(textwrap.dedent(MODEL_FILE))
    return path


@slow
def test_a_model_is_read_from_a_file_and_again_after_an_edit(model_file):
    plain = js.load("best")
    before = plain.under(model_file)
    model_file.write_text(model_file.read_text().replace("1.267", "2.534"))
    after = plain.under(str(model_file))
    assert before.space.file == str(model_file.resolve())
    assert before.fingerprint != after.fingerprint
    for experiment, dm2 in ((before, 1.0), (after, 2.0)):
        found = experiment.expected(experiment.point(dm2=1.0, ue4=0.3))
        np.testing.assert_allclose(found, plain.expected(js.Sterile(dm2, 0.3)), atol=5e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("PHYSICS =", "MODEL =", "must define PHYSICS"),
        ("1.267", "1.267 / 0", "mine.py, line 5: ZeroDivisionError"),
        ("1.267", "1.267 +", r"SyntaxError.*line 5"),
        ('null={"ue4"', 'null={"theta"', "line 11: InputError: null names 'theta'"),
    ],
)
def test_a_bad_model_file_is_refused(model_file, old, new, message):
    model_file.write_text(model_file.read_text().replace(old, new))
    with pytest.raises(js.InputError, match=message):
        chosen_physics(model_file)


def test_a_fingerprint_sees_closures_and_heavy_states():
    assert electron_model(1.0).fingerprint == electron_model(1.0).fingerprint
    assert electron_model(1.0).fingerprint != electron_model(1.0001).fingerprint

    def with_states(power):
        def states(point):
            return jnp.array([[point.dm2], [point.ue4**power], [0.0]])

        function = electron_model().probability
        return js.Physics("mine", **ELECTRON, probability=function, heavy_states=states)

    assert with_states(2).fingerprint != with_states(1).fingerprint


@slow
def test_an_edited_global_reaches_the_next_experiment(model_file):
    names = {}
    exec(model_file.read_text(), names)
    plain = js.load("best")
    before = plain.under(names["PHYSICS"])
    point = before.point(dm2=1.0, ue4=0.3)
    old = before.fingerprint, float(before.chi2(point))
    names["SCALE"] *= 2
    after = plain.under(names["PHYSICS"])
    assert after.fingerprint != old[0]
    assert old[1] == pytest.approx(float(plain.chi2(js.Sterile(1.0, 0.3))), abs=0.01)
    assert after.chi2(point) == pytest.approx(float(plain.chi2(js.Sterile(2.0, 0.3))), abs=0.01)


@slow
def test_fingerprints_are_the_same_in_another_process(model_file):
    code = (
        "import sys, jaxsterile as js\n"
        "for model in sys.argv[1:]: print(js.load('best').within(dm2=1.3).under(model).fingerprint)"
    )
    models = ["3+1", "wave_packet", str(model_file)]
    changed = {"PYTHONHASHSEED": "7", "JAXSTERILE_CACHE": "off", "JAX_ENABLE_X64": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *models], text=True, env=os.environ | changed
    )
    ours = [js.load("best").within(dm2=1.3).under(model).fingerprint for model in models]
    assert printed.split() == ours
    assert len(set(ours)) == len(ours)


def averages_in(tree):
    def is_average(part):
        return isinstance(part, AveragedOscillation)

    return list(filter(is_average, jax.tree.leaves(tree, is_leaf=is_average)))


def summed_over(exposure, dm2, spread):
    """The sum of each bin's sin^2 and of its weight, over single events or cells of L/E."""
    if isinstance(exposure, Stacked):
        rows = np.hstack([summed_over(part, dm2, spread) for part in exposure.parts])
        return rows if exposure.matrix is None else rows @ exposure.matrix.T
    if isinstance(exposure, Events):
        phase = PHASE_RAD * dm2 * exposure.baseline_m / exposure.energy_mev
        wave = (1 - np.cos(2 * phase) * np.exp(-2 * (phase * spread) ** 2)) / 2
        return np.array([[np.sum(exposure.weights * wave)], [exposure.weights.sum()]])
    # Nodes would alias, so each cell of L/E is integrated from edge to edge.
    ratios = exposure.l_over_e()
    edges = np.exp((np.arange(ratios.first_cell, ratios.end_cell + 1) - 0.5) * LOG_STEP)
    turns_rad = 2 * PHASE_RAD * dm2 * edges
    wave = (1 - np.diff(np.sin(turns_rad)) / np.diff(turns_rad)) / 2
    return np.array([ratios.weights @ wave, ratios.totals])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ("best", "miniboone") else slow)
        for name, entry in entries().items()
        if entry.bins
    ],
)
@pytest.mark.usefixtures("float64")
def test_every_experiment_averages_up_to_1000_ev2(load, name):
    experiment = load(name).within(dm2=(0.1, 1000))
    dm2 = np.array([3.0, 97.0, 163.0, 290.0, 517.0, 803.0, 1000.0])
    for average in averages_in(experiment.measurements):
        exposure, tolerance = average.recipe.exposure, average.recipe.tolerance
        for at, ours in zip(dm2, jax.jit(jax.vmap(average.sine_squared))(dm2), strict=True):
            spread = 0.005 if exposure.is_simulated and at > 100 else 0.0
            exact = np.divide(*summed_over(exposure, at, spread))
            allowed = 1e-4 if at <= 100 else np.minimum(30 * tolerance, 3e-3)
            assert (abs(ours - exact) < np.maximum(allowed, tolerance)).all()


def test_spreading_simulated_events_stays_within_their_own_noise(load):
    (average,) = averages_in(load("miniboone").within(dm2=(0.1, 1000)).measurements)
    exposure = average.recipe.exposure
    weights = [events.weights for events in exposure.parts]
    noise = np.array([np.sqrt(np.sum(each**2) / 8) / each.sum() for each in weights])
    dm2 = np.geomspace(100, 1000, 30)
    exact = [np.divide(*summed_over(exposure, at, 0.0)) for at in dm2]
    sigmas = (jax.jit(jax.vmap(average.sine_squared))(dm2) - np.array(exact)) / noise
    assert sigmas.std() < 1
    assert abs(sigmas).max() < 4
