"""HEPData's YAML, JSON and CSV. Every table here is invented."""

import csv
import io
import json
import math
import warnings
from collections import Counter

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import jaxsterile as js
from jaxsterile.experiments.own.labelled_errors import UnusedErrorsWarning
from jaxsterile.experiments.own.lookup import Lookup
from jaxsterile.experiments.own.matrices import read_matrix
from jaxsterile.experiments.own.schema import Numbers

# Many cases name only some of their labels.
pytestmark = pytest.mark.filterwarnings("ignore:.*which is not used")

DESCRIPTION = """
channel = "mumu"
table = "{table}"
bins = {{ column = "E" }}
source = {{ flux = "flat" }}
geometry = {{ baseline = "600 m" }}
response = {{ constant = "10%" }}

[data]
statistics = "gaussian"
observed = "R"
errors = {errors}
asymmetric_errors = "larger"
"""
PULL = '[[pulls]]\nname = "{0}"\nsize = "{0}"\napplies_to = "absolute"\n'
RATIO = 0.9


def error(size, label=None):
    is_pair = isinstance(size, tuple)
    given = {"asymerror": {"plus": size[0], "minus": size[1]}} if is_pair else {"symerror": size}
    return given if label is None else given | {"label": label}


def variable(name, values, units=None):
    return {"header": {"name": name} | ({"units": units} if units else {}), "values": values}


def document(*errors_by_row, name="R"):
    bins = [{"low": 300 + 200 * i, "high": 500 + 200 * i} for i in range(len(errors_by_row))]
    values = [{"value": RATIO} | ({"errors": each} if each else {}) for each in errors_by_row]
    return {
        "independent_variables": [variable("E", bins, "MeV")],
        "dependent_variables": [variable(name, values)],
    }


def heading(each):
    header = each["header"]
    return f"{header['name']} [{header['units']}]" if "units" in header else header["name"]


def numbered(errors):
    """The labels that both exports give to one value's errors."""
    labels = [each.get("label", "error") for each in errors]
    totals = Counter(labels)
    return [
        f"{label}_{labels[: i + 1].count(label)}" if totals[label] > 1 else label
        for i, label in enumerate(labels)
    ]


def as_json_export(table):
    def exported(entry, group):
        errors = entry.get("errors", [])
        renamed = [
            each if label == "error" else each | {"label": label}
            for each, label in zip(errors, numbered(errors), strict=True)
        ]
        return entry | {"group": group, "errors": renamed or [{"symerror": 0, "hide": True}]}

    independent, dependent = table["independent_variables"], table["dependent_variables"]
    headers = [{"name": heading(each), "colspan": 1} for each in independent]
    if len(headers) == 2 and headers[0] == headers[1]:
        headers[1]["name"] += "__1"
    spans = Counter(map(heading, dependent))
    headers += [{"name": name, "colspan": span} for name, span in spans.items()]
    rows = [
        {
            "x": [each["values"][row] for each in independent],
            "y": [exported(each["values"][row], group) for group, each in enumerate(dependent)],
        }
        for row in range(len(dependent[0]["values"]))
    ]
    return json.dumps(
        {"name": "T", "x_count": len(independent), "headers": headers, "values": rows}
    )


def sides(each):
    if "asymerror" in each:
        return each["asymerror"]["plus"], each["asymerror"]["minus"]
    size = str(each["symerror"])
    return size, size[1:] if size.startswith("-") else f"-{size}"


def as_csv_export(table):
    shared = []
    for each in table["independent_variables"]:
        if "low" not in each["values"][0]:
            shared.append([heading(each), *(entry["value"] for entry in each["values"])])
            continue
        low, high = ([entry[key] for entry in each["values"]] for key in ("low", "high"))
        shared.append([heading(each), *np.mean([low, high], axis=0)])
        shared += [[f"{heading(each)} LOW", *low], [f"{heading(each)} HIGH", *high]]

    text = io.StringIO("#: name: T\n#: keyword reactions: NUMU --> NUMU\n")
    text.seek(0, io.SEEK_END)
    for each in table["dependent_variables"]:
        errors = [entry.get("errors", []) for entry in each["values"]]
        rows = [dict(zip(numbered(row), map(sides, row), strict=True)) for row in errors]
        columns = [*shared, [heading(each), *(entry["value"] for entry in each["values"])]]
        for label in dict.fromkeys(label for row in rows for label in row):
            for side, sign in enumerate("+-"):
                columns.append([f"{label} {sign}", *(row.get(label, (0, 0))[side] for row in rows)])
        csv.writer(text, lineterminator="\n").writerows([*zip(*columns, strict=True), []])
    return text.getvalue()


def as_submission(table):
    return yaml.safe_dump_all([{"comment": "Invented."}, None, {"name": "T"} | table])


FORMATS = {
    "data.yaml": yaml.safe_dump,
    "submission.yaml": as_submission,
    "layout.json": json.dumps,
    "export.json": as_json_export,
    "export.csv": as_csv_export,
}
every_format = pytest.mark.parametrize("name", FORMATS)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hepdata")

    def written(name, content):
        text = content if isinstance(content, str) else FORMATS[name](content)
        (folder / name).write_text(text)
        return folder / name

    return written


@pytest.fixture(scope="module")
def describe(write):
    def description(name, table, errors, pulls=()):
        write(name, table)
        text = DESCRIPTION.format(table=name, errors=json.dumps(errors))
        return write("mine.toml", text + "".join(map(PULL.format, pulls)))

    return description


@pytest.fixture(scope="module")
def sizes(describe):
    """The total error in each row, and each pull's size."""

    def read(name, table, errors, pulls=()):
        path = describe(name, table, errors, pulls)
        lookup = Lookup(path, path.read_text(), name)
        owner = lookup.column("data.observed", Numbers(column="R"))

        def spread(label, is_signed):
            given = Numbers(column=label)
            whole = owner.values().array
            return lookup.spread("data", given, owner, whole, "larger", is_signed=is_signed).array

        total = np.linalg.norm([spread(label, is_signed=False) for label in errors], axis=0)
        return [total, *(spread(label, is_signed=True) for label in pulls)]

    return read


REPEATED = document([error(0.01, "stat"), error(0.01, "sys"), error(0.05, "sys")])


@pytest.mark.parametrize("name", ["data.yaml", "export.json", "export.csv"])
def test_every_error_with_a_label_enters_chi2(describe, name):
    experiment = js.load(describe(name, REPEATED, ["stat", "sys"]))
    assert float(experiment.chi2(js.NULL)) == pytest.approx(0.1**2 / 0.0027, rel=1e-4)


SIZES = st.one_of(
    st.sampled_from([0.01, -0.02, 1e-05, "3%", "-4.5%"]),
    st.sampled_from([(0.03, -0.01), (-0.02, 0.05), ("2%", "-6%"), ("", -0.04)]),
)
ERRORS = st.builds(error, SIZES, st.sampled_from([None, "", "stat", "sys", "Sys", "sys,flux"]))


def absolute(size):
    text = str(size or 0)
    return abs(float(text[:-1]) * RATIO / 100 if text.endswith("%") else float(text))


@given(rows=st.lists(st.lists(ERRORS, max_size=5), min_size=1, max_size=3).filter(any))
def test_every_format_counts_every_error_once(sizes, rows):
    labels = sorted({(each.get("label") or "error").lower() for row in rows for each in row})
    expected = [math.hypot(*(max(map(absolute, sides(each))) for each in row)) for row in rows]
    for name in FORMATS:
        (total,) = sizes(name, document(*rows), labels)
        np.testing.assert_allclose(total, expected, rtol=1e-12, err_msg=name)


# The first value has `sys` once, so the exports leave it unnumbered there.
UNEVEN = document(
    [error(0.01, "stat"), error(0.02, "sys")],
    [error(0.01, "stat"), error(-0.03, "sys"), error(0.04, "sys")],
)


@every_format
@pytest.mark.parametrize(
    "labels",
    [["sys"], ["sys", "sys_2"], ["SYS_2", "sys"], ["sys_1", "sys_2"], ["sys", "sys_1", "sys_2"]],
)
def test_an_error_that_is_also_named_by_number_counts_once(sizes, name, labels):
    np.testing.assert_allclose(sizes(name, UNEVEN, labels), [[0.02, 0.05]])


@every_format
def test_repeated_errors_become_pulls_by_number(sizes, name):
    first, second = [0.02, -0.03], [0, 0.04]
    for pulls in (["sys_1", "sys_2"], ["sys", "sys_2"]):
        np.testing.assert_allclose(sizes(name, UNEVEN, ["stat"], pulls)[1:], [first, second])
    np.testing.assert_allclose(sizes(name, UNEVEN, ["sys"], ["sys_2"]), [np.abs(first), second])


@pytest.mark.parametrize(
    ("errors", "pulls", "message"),
    [
        (["stat"], ["sys"], r'2 errors labelled .sys.*"sys_1", "sys_2"'),
        (["sys", "Sys"], [], "'sys' is named twice"),
        (["stat", "sys_2"], ["sys_2"], "'sys_2' is named twice"),
        (["sys_1", "sys_2"], ["sys"], "has nothing left"),
        (["stat", "sys_3"], [], "no column 'sys_3'"),
    ],
)
def test_what_would_be_ambiguous_or_count_twice_is_refused(describe, errors, pulls, message):
    with pytest.raises(js.InputError, match=message):
        js.load(describe("data.yaml", UNEVEN, errors, pulls))


@every_format
def test_labels_that_the_authors_numbered_stay_apart(sizes, name):
    parts = [error(0.05, "sys"), error(0.03, "sys_1"), error(0.04, "sys_2"), error(0.1, "sys_2018")]
    np.testing.assert_allclose(sizes(name, document(parts), ["sys"]), [[0.05]])
    np.testing.assert_allclose(sizes(name, document(parts), ["sys_1"]), [[0.03]])


def test_a_header_may_repeat_a_label_without_numbering_it(sizes):
    text = "E LOW [MeV],E HIGH [MeV],R,sys +,sys -,sys +,sys -\n300,500,0.9,0.3,-0.3,0.4,-0.4\n"
    np.testing.assert_allclose(sizes("export.csv", text, ["sys"]), [[0.5]])
    np.testing.assert_allclose(sizes("export.csv", text, ["sys_1"], ["sys_2"]), [[0.3], [0.4]])


def test_an_error_with_one_side_only_is_refused(sizes):
    text = "R,sys_1 +,sys_1 -,sys_2 +\n0.9,0.3,-0.3,0.4\n"
    with pytest.raises(js.InputError, match=r"needs both the columns 'sys_2 \+' and 'sys_2 -'"):
        sizes("export.csv", text, ["sys"])


@every_format
def test_errors_without_a_label_are_not_left_out_in_silence(sizes, name):
    table = document([error(0.05, "stat")], [error(0.03), error(0.04)])
    with pytest.raises(js.InputError, match=r'without a label.*add "error"'):
        sizes(name, table, ["stat"])
    beside = document([error(0.05, "stat"), error(0.01)], [error(0.05, "stat")])
    with pytest.warns(UnusedErrorsWarning, match='without a label.*add "error"'):
        sizes(name, beside, ["stat"])
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(sizes(name, table, ["stat", "error"]), [[0.05, 0.05]])


@every_format
def test_an_overflow_edge_and_a_missing_value(write, name):
    table = document([], [])
    table["independent_variables"][0]["values"][1]["high"] = math.inf
    table["dependent_variables"][0]["values"][0]["value"] = "-"
    read = js.read_table(write(name, table))
    assert list(read["E HIGH"]) == [500, math.inf]
    assert list(read["E"]) == [400, math.inf]
    assert list(read.column("R").values(range(1, 2)).array) == [RATIO]
    with pytest.raises(js.InputError, match=r"column 'R' must be a number, but is '-'"):
        read["R"]
    with pytest.raises(js.InputError, match="must be a finite number"):
        read.column("E HIGH").values()


@every_format
def test_variables_of_one_name_are_blocks(write, name):
    table = document([])
    table["dependent_variables"] += [variable("R", [{"value": 2}]), variable("B", [{"value": 3}])]
    read = js.read_table(write(name, table))
    assert [read.column("R", block).values().array[0] for block in (1, 2)] == [RATIO, 2]
    assert list(read["B"]) == [3]


@every_format
@pytest.mark.parametrize("binned", [(True, True), (True, False), (False, True)])
def test_a_covariance_whose_last_bin_is_an_overflow(write, name, binned):
    bins = [{"low": 1, "high": 2}, {"low": 2, "high": math.inf}]
    numbers = [{"value": 1}, {"value": 2}]
    rows, columns = (bins if each else numbers for each in binned)
    entries = [(1, 1, 3.0), (0, 0, 4.0), (0, 1, 0.5), (1, 0, 0.5)]
    table = {
        "independent_variables": [
            variable("E", [dict(rows[i]) for i, _, _ in entries], "GeV"),
            variable("E", [dict(columns[j]) for _, j, _ in entries], "GeV"),
        ],
        "dependent_variables": [variable("V", [{"value": value} for _, _, value in entries])],
    }
    read = js.read_table(write(name, table))
    matrix = read_matrix(read, block=None, column=None, rows=2, is_symmetric=True)
    np.testing.assert_array_equal(matrix.array, [[4, 0.5], [0.5, 3]])


@pytest.mark.parametrize(
    ("name", "dump"), [("submission.yaml", yaml.safe_dump_all), ("layout.json", json.dumps)]
)
def test_every_document_with_data_adds_its_blocks(write, name, dump):
    empty = {"name": "A figure", "independent_variables": [], "dependent_variables": []}
    documents = [{"comment": "Invented."}, document([]), empty, document([], [], name="Far")]
    read = js.read_table(write(name, dump(documents)))
    assert (len(read["R"]), len(read["Far"])) == (1, 2)
    assert list(read.column("E LOW", block=2).values().array) == [300, 500]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("submission.yaml", "comment: a\n---\ndata_file: one.yaml\n", r"files, \['one.yaml'\]"),
        ("data.yaml", "", "lacks the key 'dependent_variables'"),
        ("data.yaml", "a: [1\n", "is not valid YAML"),
        ("data.yaml", "dependent_variables: 3\nindependent_variables: []", "is not laid out as"),
        ("data.yaml", yaml.dump(REPEATED).replace("symerror", "size"), "lacks the key"),
        (
            "data.yaml",
            yaml.dump(REPEATED | {"independent_variables": UNEVEN["independent_variables"]}),
            r"1 values of 'R', and 2 of 'E \[MeV\]'",
        ),
        ("export.json", '{\n"headers": [', "row 2, is not valid JSON"),
        ("export.json", "null", "is not laid out as"),
        ("export.json", '{"headers": []}', "lacks the key 'values'"),
        ("export.json", '{"headers": [], "values": []}', "no dependent variable with values"),
        ("export.json", '{"data_tables": []}', "only lists a record's tables"),
    ],
)
def test_what_is_no_table_is_named(write, name, text, message):
    with pytest.raises(js.InputError, match=message):
        js.read_table(write(name, text))
