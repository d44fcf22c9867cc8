"""Finding a model by its name or in a file."""

import importlib
import pkgutil
import runpy
import traceback
from functools import cache
from os import PathLike
from pathlib import Path

from jaxsterile.errors import InputError
from jaxsterile.physics import models
from jaxsterile.physics.model import Physics

PhysicsName = Physics | str | PathLike[str]


@cache
def built_in_models() -> dict[str, Physics]:
    """Every model of the package, by name."""
    modules = pkgutil.iter_modules(models.__path__, f"{models.__name__}.")
    found = [importlib.import_module(module.name).PHYSICS for module in modules]
    return {physics.name: physics for physics in found}


def chosen_physics(name: PhysicsName) -> Physics:
    """A model itself, that of a name, or the `PHYSICS` that a Python file defines."""
    if isinstance(name, Physics):
        is_built_in = any(name is each for each in built_in_models().values())
        return name if is_built_in else _checked_name(name).afresh()
    if not isinstance(name, str | PathLike):
        raise InputError(f"expected a Physics, a model's name or a .py file, not {name!r}")
    if Path(name).suffix.lower() == ".py":
        return _checked_name(_from_file(Path(name).expanduser())).afresh()
    key = _key_of(str(name))
    if key not in built_in_models():
        choices = ", ".join(built_in_models())
        raise InputError(f"unknown model {str(name)!r}: choose from {choices}, or name a .py file")
    return built_in_models()[key]


def _key_of(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _checked_name(physics: Physics) -> Physics:
    """Results know a model by its name, so a user's may not have one of ours."""
    ours = built_in_models().get(_key_of(physics.name))
    if ours and (physics.probability, physics.terms) != (ours.probability, ours.terms):
        raise InputError(f"{physics.name!r} is the name of a built-in model: give yours another")
    return physics


def _from_file(path: Path) -> Physics:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:  # It is the user's own code, which may fail in any way.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if not isinstance(physics := defined.get("PHYSICS"), Physics):
        raise InputError(f"{path} must define PHYSICS = jaxsterile.Physics(...)")
    physics.file = str(path.resolve())
    return physics
