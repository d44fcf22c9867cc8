"""What the documentation claims of the source: its docstrings, and the order of its layers."""

import ast
import inspect
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import jaxsterile as js

PACKAGE = Path(js.__file__).parent
LAYERS = (
    "runs",
    "numerics",
    "physics",
    "experiments",
    "kernel",
    "frequentist",
    "bayesian",
    "neural",
    "cosmology",
    "plots",
    "cli",
)
PUBLIC_FUNCTIONS = {
    f"{module.__name__}.{name}": member
    for module in (js, js.plots, js.cosmology)
    for name in module.__all__
    if callable(member := getattr(module, name)) and not inspect.isclass(member)
}


def described_arguments(docstring):
    """The names that start the entries under `Args:`. One entry may have several."""
    section = re.search(r"^Args:\n((?: .*\n?)+)", docstring, re.MULTILINE)
    entries = re.findall(r"^ {4}(\S[^:\n]*):", section[1] if section else "", re.MULTILINE)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def imported_names(path):
    """Each line that imports, with the full name of what it does. Functions' imports count too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_a_public_function_describes_its_arguments_and_has_an_example(name):
    function = PUBLIC_FUNCTIONS[name]
    docstring = inspect.getdoc(function) or ""
    assert described_arguments(docstring) == set(inspect.signature(function).parameters)
    assert ">>> " in docstring


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    allowed = {"errors", *LAYERS[: LAYERS.index(layer) + 1]}

    def is_allowed(name):
        package, _, inner = name.partition(".")
        # The package itself imports every layer but the last.
        return package != "jaxsterile" or inner.partition(".")[0] in allowed or layer == LAYERS[-1]

    backward = [
        f"{path.relative_to(PACKAGE)}:{line} imports {name}"
        for path in sorted((PACKAGE / layer).rglob("*.py"))
        for line, name in imported_names(path)
        if not is_allowed(name)
    ]
    assert not backward, "\n".join(backward)
