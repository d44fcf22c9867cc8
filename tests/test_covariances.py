"""Covariances as they are published, and empty and overflow bins, against linear algebra."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsterile as js

BEAM = {
    "channel": "mumu",
    "edges_mev": np.linspace(300, 1500, 7),
    "baseline_m": 600,
    "resolution_constant": 0.1,
}
RATIOS, ERRORS = np.array([0.97, 1.02, 0.99, 1.01, 0.95, 1.0]), np.linspace(0.02, 0.04, 6)
COVARIANCE = 0.6 ** abs(np.subtract.outer(range(6), range(6))) * np.outer(ERRORS, ERRORS)
SHIFT = np.linspace(0.011, 0.057, 6)
POINT = js.Sterile(1.3, 0, 0.2)

pytestmark = pytest.mark.usefixtures("float64")


def beam(**given):
    return js.from_arrays("beam", **BEAM | {"observed": RATIOS} | given)


def survival():
    return np.asarray(beam(errors=ERRORS).expected(POINT))


def printed(matrix, digits):
    return np.vectorize(lambda value: float(f"{value:.{digits - 1}e}"))(matrix)


def normalising(shape, weights):
    """What dividing by the weighted sum does to small changes of a shape."""
    return np.eye(len(shape)) - np.outer(shape, weights) / (weights @ shape)


def test_rounding_may_make_a_matrix_asymmetric():
    matrix = printed(COVARIANCE, 3) + 1e-6 * np.eye(6, k=1)
    residual = RATIOS - survival()
    expected = residual @ np.linalg.solve((matrix + matrix.T) / 2, residual)
    assert beam(covariance=matrix).chi2(POINT) == pytest.approx(expected)
    assert beam(covariance=matrix.T).chi2(POINT) == pytest.approx(expected)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(2, 6))
def test_rounded_systematics_of_low_rank_add_to_the_errors(seed, rank, digits):
    shifts = np.random.default_rng(seed).normal(0, 0.02, (rank, 6))
    systematic, residual = printed(shifts.T @ shifts, digits), RATIOS - survival()
    expected = residual @ np.linalg.solve(systematic + np.diag(ERRORS**2), residual)
    assert beam(errors=ERRORS, covariance=systematic).chi2(POINT) == pytest.approx(expected)


def test_rounding_adds_no_pulls_to_counts():
    prediction = np.linspace(100, 600, 60)
    shift = prediction * np.linspace(0.02, 0.1, 60)
    counts = {
        "edges_mev": np.linspace(300, 1500, 61),
        "statistics": "poisson",
        "prediction": prediction,
        "observed": None,
    }
    (rounded,) = beam(**counts, covariance=printed(np.outer(shift, shift), 3)).measurements
    (mode,) = rounded.pulls
    np.testing.assert_allclose(abs(mode.shift), shift / prediction, rtol=2e-3)


@pytest.mark.parametrize("digits", [17, 4, 3])
@pytest.mark.parametrize("widths", [np.ones(6), np.array([1, 1, 1, 2, 2, 4.0])])
def test_a_normalised_shape_takes_the_pseudo_inverse(digits, widths):
    spectrum = np.array([3, 5, 4, 2, 1, 0.5])
    data = RATIOS * spectrum / (widths @ (RATIOS * spectrum))
    mean = survival() * spectrum / (widths @ (survival() * spectrum))
    normalise = normalising(data, widths)
    singular = normalise @ (COVARIANCE * np.outer(data, data)) @ normalise.T
    given = {"observed": data, "prediction": spectrum, "covariance": printed(singular, digits)}
    shape = beam(**given, free_normalisation=True)
    expected = (data - mean) @ np.linalg.pinv(singular, 1e-10) @ (data - mean)
    assert shape.chi2(POINT) == pytest.approx(expected, rel=max(10.0 ** (1 - digits), 1e-7))
    assert shape.blocks[0].degrees_of_freedom == 5
    with pytest.raises(js.InputError, match="set free_normalisation"):
        beam(**given)


def test_pseudoexperiments_of_a_normalised_shape_have_five_degrees_of_freedom():
    normalise = normalising(np.ones(6), np.ones(6))
    shape = beam(covariance=normalise @ COVARIANCE @ normalise.T, free_normalisation=True)
    thrown = shape.simulate(0, js.Sterile(np.full(4000, 1.3), 0, 0.2))
    assert stats.kstest(shape.chi2(POINT, thrown), stats.chi2(5).cdf).pvalue > 1e-3


def test_baselines_may_be_normalised_at_each_energy():
    normalise = np.kron(np.eye(3), normalising(np.ones(2), np.ones(2)))
    singular = normalise @ COVARIANCE @ normalise.T
    pairs = {
        "edges_mev": np.repeat([[300, 500], [500, 700], [700, 900]], 2, axis=0),
        "baseline_m": [300, 600] * 3,
    }
    data, mean = (
        (each.reshape(3, 2) / each.reshape(3, 2).mean(axis=1, keepdims=True)).ravel()
        for each in (RATIOS, np.asarray(beam(**pairs, errors=ERRORS).expected(POINT)))
    )
    shapes = beam(**pairs, observed=data, covariance=singular, free_normalisation="each_energy")
    expected = (data - mean) @ np.linalg.pinv(singular, 1e-10) @ (data - mean)
    assert shapes.chi2(POINT) == pytest.approx(expected)


COUNTS = {"statistics": "poisson", "prediction": 1e3, "observed": np.rint(1e3 * RATIOS)}
UNEVEN = np.array([0.0124, 0.0146, 0.0135, 0.0114, 0.0156, 0.0105])
INDEFINITE = 0.03**2 * (np.eye(6) + 2 * np.eye(6)[::-1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"errors": ERRORS, "covariance": COVARIANCE}, "counted twice"),
        ({"errors": printed(ERRORS, 3), "covariance": printed(COVARIANCE, 3)}, "counted twice"),
        (
            {"errors": ERRORS, "covariance": np.diag(ERRORS**2) + np.outer(SHIFT, SHIFT)},
            "counted twice",
        ),
        ({"errors": UNEVEN.round(3), "covariance": np.diag(UNEVEN**2)}, "counted twice"),
        ({"errors": 0.1, "covariance": 1e-5 * np.eye(6) + 3e-4 * np.eye(6)[::-1]}, "not positive"),
        ({"errors": 0.01, "covariance": 1e-4 * np.eye(6) + 0.03**2}, "counted twice"),
        ({"errors": 1e-3**0.5, "covariance": 1e-4 * np.eye(6) + 0.03**2}, "counted twice"),
        ({"errors": UNEVEN.round(3), "covariance": np.diag(UNEVEN**2) + 0.01}, "counted twice"),
        (COUNTS | {"covariance": 1e3 * np.eye(6) + 1e4}, "variances of the counts"),
        ({"errors": 5}, "errors in percent"),
        (COUNTS | {"covariance": 1e3 * np.eye(6) + 400}, "variances of the counts"),
        ({"errors": 0.05, "covariance": INDEFINITE}, "not positive definite"),
        ({"covariance": INDEFINITE, "free_normalisation": True}, "not positive definite"),
        (COUNTS | {"covariance": 1e6 * INDEFINITE}, "not positive definite"),
        ({"covariance": np.outer(SHIFT, SHIFT)}, "not positive definite"),
        ({"covariance": np.outer(SHIFT, SHIFT), "free_normalisation": True}, "not positive def"),
        ({"covariance": np.triu(COVARIANCE)}, "not symmetric"),
        ({"covariance": np.linalg.inv(COVARIANCE)}, "an inverse or a fractional one"),
        (
            {"observed": 1e-38 * RATIOS, "prediction": 1e-38, "covariance": COVARIANCE},
            "an inverse or a fractional one",
        ),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(given, message):
    with pytest.raises(js.InputError, match=message):
        beam(**given)


def test_a_normalisation_error_may_equal_the_other_errors():
    residual, matrix = RATIOS - survival(), np.outer(ERRORS, ERRORS)
    expected = residual @ np.linalg.solve(matrix + np.diag(ERRORS**2), residual)
    assert beam(errors=ERRORS, covariance=matrix).chi2(POINT) == pytest.approx(expected)


def test_systematics_may_be_nearly_as_large_as_the_errors():
    residual, matrix = RATIOS - survival(), 1.025**2 * COVARIANCE
    expected = residual @ np.linalg.solve(matrix + np.diag(ERRORS**2), residual)
    assert beam(errors=ERRORS, covariance=matrix).chi2(POINT) == pytest.approx(expected)


@pytest.mark.parametrize("errors", ["statistical", 0.01**0.5])
def test_a_weak_experiment_is_no_mistake(errors):
    weak = beam(observed=None, prediction=0.01, errors=errors)
    expected = np.sum(0.01 * (1 - survival()) ** 2)
    assert weak.chi2(POINT, weak.expected(js.NULL)) == pytest.approx(expected)


EVENTS = {"observed": [9, 12, 7, 3, 1, 0], "prediction": [10, 11, 8, 3, 0.5, 0]}
WITHOUT_LAST = np.r_[np.ones(5), 0]


@pytest.mark.parametrize(
    "given",
    [
        EVENTS | {"statistics": "poisson"},
        EVENTS | {"statistics": "poisson", "free_normalisation": True, "pulls": {"tilt": SHIFT}},
        EVENTS | {"errors": "statistical", "pulls": {"flux": 0.1}},
        EVENTS | {"errors": np.sqrt(EVENTS["observed"]), "free_normalisation": True},
        {
            "observed": RATIOS * WITHOUT_LAST,
            "covariance": COVARIANCE * np.outer(WITHOUT_LAST, WITHOUT_LAST),
        },
    ],
)
def test_an_empty_bin_counts_for_nothing(given):
    def shortened(value):
        is_per_bin = np.shape(value)[:1] == (6,)
        return np.asarray(value)[(slice(5),) * np.ndim(value)] if is_per_bin else value

    whole = beam(**given)
    fewer = jax.tree.map(shortened, given, is_leaf=lambda value: isinstance(value, list))
    five = beam(**fewer, edges_mev=BEAM["edges_mev"][:6])
    assert whole.chi2(POINT) == pytest.approx(float(five.chi2(POINT)), rel=1e-4)
    assert whole.log_likelihood(POINT) == pytest.approx(float(five.log_likelihood(POINT)), rel=1e-4)
    assert whole.blocks[0].degrees_of_freedom == five.blocks[0].degrees_of_freedom
    assert whole.simulate(0, POINT)[5] == 0
    with pytest.raises(js.InputError, match="bin 5 of beam is empty"):
        whole.chi2(POINT, np.ones(6))


@pytest.mark.slow
@pytest.mark.parametrize("given", [{"statistics": "poisson"}, {"errors": "statistical"}])
def test_fits_and_trials_pass_over_an_empty_bin(given):
    whole = beam(**EVENTS, **given)
    five = beam(**{k: v[:5] for k, v in EVENTS.items()}, **given, edges_mev=BEAM["edges_mev"][:6])
    fits = [js.best_fit(each).goodness_of_fit for each in (whole, five)]
    assert (fits[0].chi2, fits[0].dof) == pytest.approx((fits[1].chi2, 3), abs=0.01)
    trials = [js.run_trials(each, trials=4000).delta_chi2[...].round(1) for each in (whole, five)]
    assert stats.ks_2samp(*trials).pvalue > 1e-3


def test_events_that_nothing_can_cause_are_refused():
    with pytest.raises(js.InputError, match=r"observed\[5\] has no signal and no background"):
        beam(**EVENTS | {"observed": np.ones(6)}, statistics="poisson")


def test_bins_beyond_the_flux_may_hold_background():
    sidebands = beam(
        flux=([100, 500], [1, 1]), events=1e3, background=5.0, observed=None, statistics="poisson"
    )
    np.testing.assert_allclose(sidebands.expected(POINT)[4:], 5.0)


FLUX = ([100, 700, 4000], [0.1, 1, 0.01])


def test_an_overflow_bin_ends_with_the_flux():
    overflow, far = (
        beam(errors=ERRORS, edges_mev=np.r_[BEAM["edges_mev"][:6], last], flux=FLUX)
        for last in (np.inf, 9000)
    )
    np.testing.assert_allclose(overflow.expected(POINT), far.expected(POINT), atol=1e-6)
    assert np.isfinite(overflow.measurements[0].panels[0].edges).all()
    with pytest.raises(js.InputError, match="needs a flux that ends"):
        beam(errors=ERRORS, edges_mev=np.r_[BEAM["edges_mev"][:6], np.inf])


def test_a_response_matrix_may_have_a_true_overflow():
    overflow, ended = (
        beam(
            errors=ERRORS,
            baseline_spread_m=20,
            flux=FLUX,
            resolution_constant=0,
            response=(np.eye(6), np.r_[BEAM["edges_mev"][:6], last]),
        )
        for last in (np.inf, 4000)
    )
    np.testing.assert_allclose(overflow.expected(POINT), ended.expected(POINT), atol=1e-6)
