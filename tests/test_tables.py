"""Tables as people save them."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsterile as js
from jaxsterile.experiments.own.lookup import Lookup
from jaxsterile.experiments.own.matrices import read_matrix
from jaxsterile.experiments.own.schema import Numbers

HEADER = ["energy [MeV]", "ratio", "error"]
CLEAN = "energy [MeV],ratio,error\n1.5,0.98,0.02\n2.5,1.01,0.03\n3.5,1,0.125\n"


@pytest.fixture(scope="module")
def table_of(tmp_path_factory):
    def read(text, name="table.csv"):
        (path := tmp_path_factory.mktemp("table") / name).write_bytes(
            text.encode() if isinstance(text, str) else text
        )
        return js.read_table(path)

    return read


@pytest.fixture
def sample(request):
    def read(name):
        if not (
            path := Path(os.environ.get("JAXSTERILE_DATA", ""), "hepdata_samples", name)
        ).exists():
            stop = pytest.fail if request.config.getoption("--require-data") else pytest.skip
            stop("needs real HEPData tables in JAXSTERILE_DATA/hepdata_samples")
        return js.read_table(path)

    return read


@given(
    numbers=st.lists(st.tuples(*[st.floats(-1e6, 1e6)] * 3), min_size=1, max_size=5),
    style=st.sampled_from(
        [
            (",", "."),
            (";", ","),
            (";", "."),
            ("\t", "."),
            ("\t", ","),
            ("  ", "."),
            (" ", ","),
            (", ", "."),
        ]
    ),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    mark=st.sampled_from(["", "\ufeff"]),
    case=st.sampled_from([str, str.upper, str.title]),
    title=st.sampled_from(
        [[], ["DANSS 2018"], ["Run 3, top; 1.5 to 6 MeV", ""], ["# a note"], ["2018"], ["a b c"]]
    ),
    empty_cells=st.integers(0, 3),
)
def test_every_way_of_saving_gives_the_same_numbers(
    table_of, numbers, style, line_end, mark, case, title, empty_cells
):
    separator, decimal = style
    rows = [separator.join(f"{x:.5f}".replace(".", decimal) for x in row) for row in numbers]
    gap = [separator * (empty_cells - 1)] * bool(empty_cells)
    lines = [*title, case(separator.join(HEADER)), *gap, rows[0], *gap, *rows[1:], *gap]
    table = table_of(mark + line_end.join(lines))
    np.testing.assert_allclose(
        [table[name] for name in ("Energy", "ratio", "error")], np.transpose(numbers), atol=1e-5
    )
    assert table.column("energy").unit.lower() == "mev"


def test_numpys_commented_header_and_quoted_decimal_commas(table_of):
    assert list(table_of("# x y\n1 2\n# a remark\n3 4\n")["y"]) == [2, 4]
    assert list(table_of('x,y\n"1,5","2,25"\n')["y"]) == [2.25]
    assert list(table_of("A title\n,x,y\n# 0,0\n,1,2\n,3,4\n")["y"]) == [2, 4]
    assert list(table_of("id,x,y,note\na,1,2,\n\nb,3,4,\n")["y"]) == [2, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.01", "NaN"), r"row 3, column 'ratio' must be a finite number"),
        (CLEAN.replace("1.01", ""), r"row 3, column 'ratio' must be a number, but is empty"),
        (
            CLEAN.replace("2.5,1.01,0.03", "\nn/a,n/a,n/a"),
            r"row 4, column 'ratio' must be a number",
        ),
        (CLEAN.replace("2.5,1.01,0.03", "bad,bad,bad"), r"row 3, column 'ratio' must be a number"),
        (CLEAN.replace(",", " ").replace("1.01", ""), r"row 3, has 2 cells, not 3"),
        (CLEAN.replace(".", ","), "row 3, has 6 cells|any decimal commas"),
        (
            CLEAN.replace(",", ";").replace("1.01", "1,01"),
            "comma in a number in row 3 and a point in row 2",
        ),
        ("x\tratio\n1\t1,234\n2\t2,500\n", "decimals or thousands"),
        (CLEAN.replace("ratio", "ration"), "did you mean 'ration'"),
        (CLEAN + "\n" + CLEAN.replace("0.98", "0.97"), "2 different columns 'ratio'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("2.5,", "\nFar detector\n2.5,"), "text above row 5 interrupts the table"),
        ("ratio,x\n1,2\n#REF!,3\n", "row 3, column 'ratio' must be a number"),
        ("ratio,x\n,2\n1,3\n", "row 2, column 'ratio' must be a number, but is empty"),
        ("", "no rows of numbers"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(table_of, text, message):
    with pytest.raises(js.InputError, match=message):
        table_of(text)["ratio"]


@pytest.mark.parametrize(
    "text",
    [
        "4 1 0.5\n1 3 0\n0.5 0 2\n",
        "A title\n,a,b,c\na,4,1,0.5\nb,1,3,0\nc,0.5,0,2\n",
        "bin;1;2;3\n1;4;1;0,5\n2;1;3;0\n3;0,5;0;2\n",
        "i,j,value\n10,10,2\n2,2,3\n1,1,4\n2,1,1\n10,1,0.5\n10,2,0\n",
    ],
)
def test_a_matrix_as_a_grid_or_as_labelled_rows(table_of, text):
    matrix = read_matrix(table_of(text), block=None, column=None, rows=3, is_symmetric=True)
    np.testing.assert_array_equal(matrix.array, [[4, 1, 0.5], [1, 3, 0], [0.5, 0, 2]])


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   "])
@pytest.mark.parametrize("title", ["", "A title of four\n", "# a note\n\n"])
@pytest.mark.parametrize(
    "units",
    [
        ["MeV", "MeV", "-", "%"],
        ["[MeV]", "[MeV]", "[-]", "[%]"],
        ["(MeV)", "(MeV)", "1", "(%)"],
    ],
)
def test_a_row_of_units_gives_the_columns_their_units(table_of, separator, title, units):
    rows = [
        ["low", "high", "ratio", "error"],
        units,
        ["1", "2", "0.5", "4"],
        ["2", "inf", "2", "5"],
    ]
    table = table_of(title + "\n".join(map(separator.join, rows)))
    assert [table.column(name).unit for name in rows[0]] == ["MeV", "MeV", "", "%"]
    assert list(table["high [MeV]"]) == [2, np.inf]
    errors = table.column("error").values(percent_of=table["ratio"])
    np.testing.assert_allclose(errors.array, [0.02, 0.1])


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("n,energy,ratio\n,GeV,\n1,2,3\n", ["", "GeV", ""]),
        ("n\tenergy\tratio\n\t(GeV)\n\n1\t2\t3\n", ["", "GeV", ""]),
        (",n,energy,ratio\n,,GeV,per fission\n,1,2,3\n", ["", "GeV", "per fission"]),
        ("n   energy   ratio\n    GeV\n1   2   3\n", ["", "GeV", ""]),
        ("n   energy   ratio\n       GeV       %\n1   2   3\n", ["", "GeV", "%"]),
        ("# n energy ratio\n# - GeV events/bin\n1 2 3\n", ["", "GeV", "events/bin"]),
        ("n energy ratio\n# - [GeV] [a b]\n1 2 3\n", ["", "GeV", "a b"]),
        ("n,energy,ratio\n-,m,counts\n# a note\n1,2,3\n", ["", "m", "counts"]),
        ("n energy ratio\n# energies in GeV\n1 2 3\n", ["", "", ""]),
        ("n,energy,ratio\n-,-,-\n1,2,3\n", ["", "", ""]),
        ("n,energy,ratio\n(a),2,1\n", ["", "", ""]),
        ("x,y\nkeV,m\n5,6\n\nn,energy,ratio\n-,GeV,-\n1,2,3\n", ["", "GeV", ""]),
    ],
)
def test_units_with_gaps_in_comments_and_in_later_blocks(table_of, text, units):
    table = table_of(text)
    assert [table.column(name).unit for name in ("n", "energy", "ratio")] == units
    assert list(table["energy"]) == [2]


def test_a_header_that_looks_like_units_still_names_its_columns(table_of):
    for title in ("", "Spectrum\n", "Spectrum,run three\n", "Spectrum,run three,top\n"):
        assert list(table_of(f"{title}MeV,counts\n1,2\n")["counts"]) == [2]


def test_a_labelled_first_row_under_units_is_data(table_of):
    for header in ("name,x,y", "# name,x,y"):
        assert list(table_of(f"{header}\n-,MeV,m\n# a note\na,1,2\nb,3,4\n")["y"]) == [2, 4]


def test_units_that_are_unclear_are_refused(table_of):
    with pytest.raises(js.InputError, match="row 2: nothing shows which columns these units"):
        table_of("energy ratio error\nMeV %\n1 2 3\n")
    with pytest.raises(js.InputError, match="another unit under its heading: 'GeV'"):
        _ = table_of("energy [MeV],ratio\nGeV,-\n1,2\n").column("energy").unit


def test_a_description_takes_its_units_from_their_row(tmp_path):
    (tmp_path / "t.csv").write_text("low,high,ratio,error\nGeV,GeV,-,%\n0.3,inf,0.8,5\n")
    lookup = Lookup(tmp_path / "mine.toml", "", "t.csv")
    assert lookup.values("low", Numbers(column="low"), kind="energy").array == [300]
    for high in (Numbers(column="high"), Numbers(values=[np.inf], unit="GeV")):
        assert lookup.values("high", high, kind="energy", may_be_infinite=True).array == [np.inf]
        with pytest.raises(js.InputError, match="must be a finite number"):
            lookup.values("high", high, kind="energy")
    with pytest.raises(js.InputError, match="is in MeV, but its column 'low' is in GeV"):
        lookup.values("low", Numbers(column="low"), kind="energy", unit="MeV")


def test_hepdatas_yaml(sample):
    table = sample("microboone2021_constrained_nueCC_FC.yaml")
    counts = table.column(r"$\nu_e$CC FC Data")
    assert (counts.values().array.sum(), counts.unit) == (368, "counts per bin")
    assert [side.values().array[0] for side in counts.errors("stat")[0]] == [1.1478, 0]
    assert table["Reconstructed Neutrino Energy HIGH"][-1] == 2.6

    rows = sample("microboone2021_constrained_nueCC_FC_cov.yaml")
    covariance = read_matrix(rows, block=None, column=None, rows=26, is_symmetric=True).array
    assert (covariance.shape, covariance[1, 1], covariance[0, 1]) == ((26, 26), 1.1877, 0.0024)

    cross_section = sample("triumf_pip_elastic_percent_errors.yaml").column("D(SIG)/DOMEGA")
    values = cross_section.values().array
    assert cross_section.errors("error")[0].down.values().array[0] == -0.082
    np.testing.assert_allclose(
        cross_section.errors("sys")[0].up.values(percent_of=values).array, 0.08 * values
    )


def test_hepdatas_csv(sample):
    table = sample("microboone2025_constrained_nue_channels.csv")
    assert [len(table[name]) for name in ("Data", "Constrained Background", "Bin index LOW")] == [
        104
    ] * 3
    last = sample("atlas_zz_qualifiers.csv").column("SIG(fiducial)", block=3)
    assert [side.values().array[0] for side in (last, *last.errors("sys,lumi")[0])] == [
        12.7,
        0.5,
        -0.5,
    ]
