"""One module for each estimator. Each defines `NETWORK`, a subclass of `Network`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from jaxsterile.errors import InputError

if TYPE_CHECKING:
    from jaxsterile.neural.network import Network

METHODS = tuple(module.name for module in pkgutil.iter_modules(__path__))


def checked_method(method: str) -> str:
    """The name of an estimator, in lower case."""
    if str(method).lower() not in METHODS:
        raise InputError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    return method.lower()


def network_class(method: str) -> "type[Network]":
    """Import an estimator's network."""
    return importlib.import_module(f"{__name__}.{checked_method(method)}").NETWORK
