"""The goodness of fit, and the refusal of data that no point comes near."""

import jax
import numpy as np
import pytest
from scipy import stats
from test_covariances import COVARIANCE, ERRORS, RATIOS, beam

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.frequentist.goodness import GoodnessOfFit

NEAR_OVER_FAR = {"baseline_m": 400, "reference_baseline_m": 600, "errors": ERRORS}


def test_it_is_the_chi2_of_the_residuals_at_the_best_fit():
    mine = beam(errors=ERRORS)
    result = js.best_fit(mine)
    chi2 = np.sum(((RATIOS - np.asarray(mine.expected(result.point))) / ERRORS) ** 2)
    expected = {"chi2": chi2, "dof": 4, "p": stats.chi2.sf(chi2, 4)}
    assert result.summary()["goodness_of_fit"] == pytest.approx(expected, rel=1e-3)
    assert "for 4 degree(s) of freedom" in str(result)


def test_stand_ins_and_maps_are_left_out(load):
    point = js.Sterile(1.3, 0.1)

    def goodness(*names):
        experiment = load(*names)
        return GoodnessOfFit.of(experiment, experiment.own_data(None), point)

    alone = goodness("danss")
    assert alone.chi2 == pytest.approx(float(load("danss").chi2(point)), rel=1e-4)
    assert alone.dof == 24 - 1 - 2  # The bins, the free normalisation and the parameters.
    assert goodness("stereo") is None
    assert goodness("stereo", "danss") == alone == goodness("danss", "lsnd_table")


def test_ln_det_v_is_no_misfit(load):
    miniboone, point = load("miniboone"), js.Sterile(0.5, 0.2, 0.2)
    data = miniboone.own_data(None)
    with jax.enable_x64(True):
        mean = miniboone.expected(point)
        covariance = miniboone.measurements[0].varying(mean)
        residual = data - np.asarray(mean)
    expected = residual @ np.linalg.solve(covariance, residual)
    assert GoodnessOfFit.of(miniboone, data, point).chi2 == pytest.approx(expected)


def test_counts_without_a_prediction_stop_every_analysis():
    counts = beam(observed=1000 * RATIOS, errors=ERRORS)
    for analysis in (js.best_fit, js.fit, js.scan, js.sensitivity, js.posterior):
        with pytest.raises(js.InputError, match=r"no point comes near.*without a prediction"):
            analysis(counts)
    with pytest.raises(js.InputError, match="no point comes near the data of beam"):
        js.tension(counts, js.load("gallium"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"observed": 1000 * RATIOS, "prediction": 1000, "covariance": COVARIANCE}, "fractional"),
        (NEAR_OVER_FAR, r"1/L\^2"),
    ],
)
def test_the_other_likely_causes_are_named(given, cause):
    with pytest.raises(js.InputError, match=f"no point comes near.*{cause}"):
        js.best_fit(beam(**given))


def test_data_that_are_passed_in_are_checked_too():
    gallium = js.load("gallium")
    with pytest.raises(js.InputError, match=r"no point comes near.*another unit"):
        js.best_fit(gallium, 100 * gallium.observed)


def test_a_strong_signal_is_no_mistake():
    mine = beam(errors=ERRORS)
    result = js.best_fit(mine, mine.simulate(0, js.Sterile(1.3, 0, 0.6)))
    assert result.delta_chi2_null > 1000
    assert result.goodness_of_fit.p > 1e-3


def test_a_ratio_may_be_normalised_already():
    raw, normalised = (beam(**NEAR_OVER_FAR, normalised_ratio=each) for each in (False, True))
    points = js.Sterile(1.3, 0, np.array([0, 0.2]))
    np.testing.assert_allclose(normalised.expected(points)[0], 1, rtol=1e-6)
    np.testing.assert_allclose(raw.expected(points), 1.5**2 * normalised.expected(points), 1e-5)
    with pytest.raises(js.InputError, match="only a ratio of baselines"):
        beam(errors=ERRORS, normalised_ratio=True)


def test_a_description_has_these_keys_too(tmp_path, capsys):
    text = f"""
        channel = "mumu"
        bins = {{ edges = [300, 500, 700, 900, 1100, 1300, inf], unit = "MeV" }}
        source.flux = "table"
        source.energy = {{ values = [100, 4000], unit = "MeV" }}
        source.density = [1, 0]
        response.constant = 0.1
        geometry = {{ baseline = "400 m", reference_baseline = "600 m", normalized_ratio = true }}
        data = {{ statistics = "gaussian", observed = {RATIOS.tolist()}, errors = "3%" }}
    """
    (path := tmp_path / "ratio.toml").write_text(text)
    expected = np.sum(((RATIOS - 1) / (0.03 * RATIOS)) ** 2)
    assert js.load(path).chi2(js.NULL) == pytest.approx(expected, rel=1e-4)

    variances = np.diag((0.03 * RATIOS) ** 2).tolist()
    path.write_text(text.replace('"3%"', f'["3%", "1%"], covariance = {variances}'))
    assert main(["fit", str(path)]) == 2
    assert "counted twice" in capsys.readouterr().err
