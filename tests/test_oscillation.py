import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import constants, special

import jaxsterile as js
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, geometry, reactor
from jaxsterile.physics.channels import PHASE_RAD

DM2 = np.r_[0.0, 1e-5, np.geomspace(0.01, 100, 157)]
mixings = st.floats(0, 0.7)


def nodes(low, high, count):
    x, weights = special.roots_legendre(count)
    return low + (high - low) * (x + 1) / 2, weights


def averaged(baselines, energies):
    return AveragedOscillation.over(Independent(baselines, energies))


def test_phase_constant_is_one_over_four_hbar_c():
    hbar_c_ev_m = constants.hbar * constants.c / constants.e
    assert pytest.approx(1 / (4 * hbar_c_ev_m * 1e6), rel=1e-6) == PHASE_RAD


@given(st.floats(0, 100), mixings, mixings, st.floats(0.1, 30))
def test_probabilities_match_the_evolution_of_four_states(dm2, ue4, umu4, l_over_e):
    fourth = np.array([ue4, umu4, 0, np.sqrt(1 - ue4**2 - umu4**2)])
    phase = np.exp(-2j * PHASE_RAD * dm2 * l_over_e)
    transitions = abs(np.eye(4) + (phase - 1) * np.outer(fourth, fourth)) ** 2
    with jax.enable_x64(True):
        for channel, index in {"ee": (0, 0), "mumu": (1, 1), "mue": (0, 1)}.items():
            ours = js.probability(channel, js.Sterile(dm2, ue4, umu4), l_over_e, 1.0)
            assert ours == pytest.approx(transitions[index], abs=1e-10)


@given(st.floats(1e-12, 1))
def test_amplitude_round_trip(amplitude):
    point = js.Sterile.from_amplitude(1.0, amplitude)
    assert point.sin2_2theta_ee == pytest.approx(amplitude, rel=1e-9, abs=0)
    assert point.ue4 <= 2**-0.5 + 1e-12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1, 0.1), "dm2"),
        ((np.nan, 0.1), "dm2"),
        ((2000, 0.1), "dm2"),
        ((1, 1.1), "ue4"),
        ((1, "big"), "must be real numbers"),
        ((1, 0.8, 0.8), r"ue4\^2 \+ umu4\^2"),
        ((np.ones(2), np.zeros(3)), "shapes"),
    ],
)
def test_bad_points_are_refused(arguments, message):
    with pytest.raises(js.InputError, match=message):
        js.Sterile(*arguments)


@pytest.mark.usefixtures("float64")
def test_flat_average_matches_the_closed_form_in_all_channels():
    # An accelerator-like bin: the phase reaches 130 radians and is only weakly damped.
    average = averaged(LogHistogram.flat(16.2, 19.2), LogHistogram.flat(44, 46))
    energy, weights = nodes(44, 46, 200)
    k = 2 * PHASE_RAD * DM2[:, None] / energy
    exact = (1 - np.cos(k * 17.7) * np.sinc(k * 1.5 / np.pi)) @ weights / 4
    np.testing.assert_allclose(jax.vmap(average.sine_squared)(DM2)[:, 0], exact, atol=3e-5)
    point = js.Sterile(DM2[100], 0.3, 0.2)
    for channel, expected in {
        "ee": 1 - 0.3276 * exact[100],
        "mumu": 1 - 0.1536 * exact[100],
        "mue": 0.0144 * exact[100],
    }.items():
        assert average.probability(channel, point)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.usefixtures("float64")
def test_reactor_average_matches_brute_force_without_aliasing():
    edges, fuel = np.array([2.0, 2.1, 5.0, 5.5]), {"U235": 0.6, "Pu239": 0.4}

    def response(energy):
        return reactor.gaussian_response(edges, energy - 0.782, 0.05 * np.sqrt(energy))

    core, detector = geometry.Cylinder.centred(1.0, 1.0), geometry.Cube(0.5, (0, 0, 8.0))
    baselines = geometry.baselines_between(core, detector)
    average = averaged(baselines, reactor.detected_energies(fuel, response))

    # Gauss quadrature over both solids. The core's symmetry leaves it a radius and an angle.
    (r2, wr), (angle, wa) = nodes(0, 0.25, 4), nodes(0, np.pi / 2, 4)
    (x, wx), (z1, w1), (z2, w2) = nodes(-0.25, 0.25, 4), nodes(-0.5, 0.5, 40), nodes(7.75, 8.25, 24)
    r2, angle, x, y, z1, z2 = np.ix_(r2, angle, x, x, z1, z2)
    across = (x - np.sqrt(r2) * np.cos(angle)) ** 2 + (y - np.sqrt(r2) * np.sin(angle)) ** 2
    distance = np.sqrt(across + (z2 - z1) ** 2).ravel()
    weight = np.einsum("a,b,c,d,e,f->abcdef", wr, wa, wx, wx, w1, w2).ravel() / distance**2
    assert baselines.weights.sum() == pytest.approx(weight.sum() / 64, rel=1e-4)
    weight, edges_m = np.histogram(distance, 1500, weights=weight)
    energy, energy_weights = nodes(1.81, 8, 3000)
    spectra = reactor.ibd_spectrum(energy, fuel) * response(energy) * energy_weights
    l_over_e = (edges_m[:-1] + edges_m[1:])[:, None] / 2 / energy
    for dm2 in (0.01, 0.3, 1.7, 4.0, 9.0, 23.0, 57.0, 100.0):
        exact = spectra @ (weight @ np.sin(PHASE_RAD * dm2 * l_over_e) ** 2)
        exact /= spectra.sum(1) * weight.sum()
        np.testing.assert_allclose(average.sine_squared(dm2), exact, atol=1e-4)
    far = jax.vmap(average.sine_squared)(np.geomspace(50, 1000, 2000))
    np.testing.assert_allclose(far, 0.5, atol=2e-5)


@pytest.mark.usefixtures("float64")
def test_line_source_in_a_shell_matches_the_closed_form():
    rays = geometry.Rays.leaving(geometry.Cylinder.centred(0, 0))
    baselines = geometry.baselines_along(rays.leave_sphere(0.1), rays.leave_sphere(0.7))
    assert baselines.weights.sum() == pytest.approx(0.6, rel=1e-3)
    average = averaged(baselines, LogHistogram.from_samples(0.75))
    k = 2 * PHASE_RAD * DM2 / 0.75
    exact = (1 - np.cos(k * 0.4) * np.sinc(k * 0.3 / np.pi)) / 2
    np.testing.assert_allclose(jax.vmap(average.sine_squared)(DM2)[:, 0], exact, atol=2e-4)


def test_an_average_that_would_alias_is_refused():
    with pytest.raises(js.InputError, match="too sharply defined"):
        averaged(LogHistogram.from_samples(30.0), LogHistogram.from_samples(1.0))


@pytest.mark.parametrize(
    ("isotope", "flux_at_4_mev", "yield_1e43_cm2"),
    [
        ("U235", 0.2923, 6.67),
        ("U238", 0.4417, 10.14),
        ("Pu239", 0.1981, 4.37),
        ("Pu241", 0.2768, 6.03),
    ],
)
def test_flux_and_yield(isotope, flux_at_4_mev, yield_1e43_cm2):
    # The yields are for Strumia and Vissani's cross section, which is 1 to 2% below lowest order.
    assert reactor.huber_mueller_flux(4.0, {isotope: 1}) == pytest.approx(flux_at_4_mev, abs=1e-4)
    total = reactor.detected_energies({isotope: 1}, np.ones_like).weights.sum()
    assert total == pytest.approx(yield_1e43_cm2 * 1.015, rel=0.01)


def test_cross_section_against_strumia_and_vissani():
    ours = reactor.ibd_cross_section_cm2(np.array([1.0, 2, 3, 4, 6, 8])) * 1e42
    published = np.array([0, 0.0330, 0.2639, 0.6770, 2.037, 4.081])
    np.testing.assert_allclose(ours, published * [1, 0.995, 1.003, 1.012, 1.029, 1.046], rtol=3e-3)
