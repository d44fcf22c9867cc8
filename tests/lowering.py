"""Finds the float32 products that a GPU would round to TF32, in everything that any test lowers.

This is a pytest plugin, which `test_precision.py` loads. A product's precision is written into the
lowered program on every platform, so the watch needs no GPU and no list of paths.

PYTEST_DONT_REWRITE
"""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from jax._src.interpreters import mlir  # JAX has no public hook on lowering.
from jax.extend.mlir import ir

ROOT = Path(__file__).resolve().parents[1]

_LOWER = mlir.lower_jaxpr_to_module
_PRODUCTS = ("stablehlo.dot_general", "stablehlo.dot", "stablehlo.convolution")
_OUR_FRAME = re.compile(rf'"{re.escape(str(ROOT))}/((?:\w+/)+\w+\.py)":(\d+)')


def rounded_products(module):
    """The source line of each float32 product in a StableHLO module below the highest precision."""
    lines = set()

    def visit(operation):
        if operation.name in _PRODUCTS and _is_rounded(operation):
            innermost = _OUR_FRAME.search(str(operation.location))
            # Those within jitted helpers of JAX, such as `convolve`, carry no line of ours.
            unplaced = f"{operation.name} in {module.operation.attributes['sym_name']}"
            lines.add(":".join(innermost.groups()) if innermost else unplaced)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return sorted(lines)


def _is_rounded(product):
    is_single = any("f32" in str(factor.type) for factor in product.operands)
    is_stated = "precision_config" in product.attributes
    stated = str(product.attributes["precision_config"]) if is_stated else ""
    return is_single and stated.count("HIGHEST") != 2


@dataclass
class Watch:
    rounded: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    """The names of the jitted functions that were lowered."""


@contextmanager
def watching(*, for_cuda=False):
    """Inspect every program that JAX lowers. `for_cuda` lowers each once more, for a GPU.

    An inner watch takes the place of an outer one.
    """
    watch = Watch()

    def lower_and_inspect(name, jaxpr, **options):
        lowered = _LOWER(name, jaxpr, **options)
        on_cuda = options | {"platforms": ("cuda",), "backend": None}
        module = (_LOWER(name, jaxpr, **on_cuda) if for_cuda else lowered).module
        watch.rounded.update(rounded_products(module))
        for symbol in (module.operation, *module.body.operations):
            symbol_name = ir.StringAttr(symbol.attributes["sym_name"]).value
            watch.functions.add(re.sub(r"^jit_|_\d+$", "", symbol_name))
        return lowered

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mlir, "lower_jaxpr_to_module", lower_and_inspect)
        yield watch


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Fail a test during which the package lowered a rounded product."""
    with watching() as watch:
        result = yield
    if ours := sorted(line for line in watch.rounded if not line.startswith("tests/")):
        pytest.fail(f"a GPU would round to TF32 at {', '.join(ours)}: use runs.precision.matmul")
    return result


pytest_runtest_setup = pytest_runtest_call  # Fixtures do much of the compiling.
