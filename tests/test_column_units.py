"""Units and labels of data columns: each is followed, or refused."""

import warnings

import pytest

import jaxsterile as js

DESCRIPTION = """
channel = "mumu"
table = "table.csv"
bins = {{ low = "low", high = "high" }}
source.flux = "flat"
geometry.baseline = "600 m"
response.constant = 0.1
data = {{ statistics = "gaussian", observed = "R", errors = {errors} }}
"""


@pytest.fixture
def errors_of(tmp_path):
    def read(table, errors=("err",)):
        (tmp_path / "table.csv").write_text(table)
        (tmp_path / "mine.toml").write_text(DESCRIPTION.format(errors=list(errors)))
        return js.load(tmp_path / "mine.toml").measurements[0].covariance.diagonal() ** 0.5

    return read


def with_units(row):
    return f"low,high,R,err\n{row}\n300,500,0.8,2\n500,700,0.9,1\n"


@pytest.mark.parametrize(
    "row", ["MeV,MeV,-,%", "MeV,MeV,-,percent", "MeV,MeV,,[pct]", "# MeV,MeV,ratio,%"]
)
def test_percentages_in_any_spelling(errors_of, row):
    assert errors_of(with_units(row)) == pytest.approx([0.016, 0.009])


@pytest.mark.parametrize(
    "units", ["1e-38 cm2,1e-38 cm2", "10^-38 cm2,-", "$10^{-38}$ cm^2,1e-38 cm2", "events,counts"]
)
def test_units_that_agree(errors_of, units):
    assert errors_of(with_units(f"MeV,MeV,{units}")) == pytest.approx([2, 1])


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ("-,x10^-2", "one unit"),
        ("-,(x 0.01)", "one unit"),
        ("1e-38 cm2,1e-39 cm2", "one unit"),
        ("1e-38 cm2,cm2", "one unit"),
        ("events/MeV,events/GeV", "one unit"),
        ("pb,fb", "one unit"),
        ("%,%", "absolute or relative"),
    ],
)
def test_units_that_differ_are_refused(errors_of, units, message):
    with pytest.raises(js.InputError, match=message):
        errors_of(with_units(f"MeV,MeV,{units}"))


@pytest.mark.parametrize("headings", ["R [1e-38 cm2],err (stat)", "R (6.46e20 POT),err [events]"])
def test_a_remark_in_a_heading_is_no_unit(errors_of, headings):
    assert errors_of(f"low [MeV],high [MeV],{headings}\n300,500,0.8,2\n") == pytest.approx([2])


def labelled(second_row):
    header = "low [MeV],high [MeV],R,stat +,stat -,sys +,sys -,syst +,syst -"
    return f"{header}\n300,500,0.8,0.03,-0.03,0.04,-0.04,,\n500,700,0.9,0.03,-0.03,{second_row}\n"


def test_a_mistyped_label_is_refused_until_it_is_named(errors_of):
    table = labelled(",,0.04,-0.04")
    with pytest.raises(js.InputError, match=r"row 3.* no error 'sys', but one labelled 'syst'"):
        errors_of(table, ["stat", "sys"])
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert errors_of(table, ["stat", "sys", "syst"]) == pytest.approx([0.05, 0.05])


def test_an_error_that_is_left_out_is_named(errors_of):
    with pytest.warns(UserWarning, match="labelled 'syst', which is not used"):
        errors = errors_of(labelled("0.04,-0.04,0.1,-0.1"), ["stat", "sys"])
    assert errors == pytest.approx([0.05, 0.05])


@pytest.mark.parametrize("unit", ["eV**2", "eV$^2$"])
def test_a_commented_unit_of_a_mass_is_read(tmp_path, unit):
    (path := tmp_path / "masses.csv").write_text(f"m_s,delta_chi2\n# {unit},-\n1,0\n2,4\n")
    with pytest.raises(js.InputError, match="m_s"):
        js.cosmology.MassLikelihood.read(path)
