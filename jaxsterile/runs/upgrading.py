"""The steps that bring a stored result of formats 1 to 6 up to date.

It works on the plain tree of a file, before any record is built, and it holds all that the package
knows of those formats. Nothing in it may follow later changes of the defaults.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Tree = dict[str, Any]
"""A record's fields. A nested record is a tree too, and a sequence one with the keys 0, 1..."""

_MAXIMAL_MIXING = 1 / math.sqrt(2)
_CHANNELS = ("ee", "mumu", "mue")
_HEADINGS = {
    "dm2": ("dm2 [eV^2]", r"$\Delta m^2_{41}$ [eV$^2$]"),
    "ue4": ("|Ue4|", r"$|U_{e4}|$"),
    "umu4": ("|Umu4|", r"$|U_{\mu4}|$"),
}
_FIELD_OF_PARAMETER = {
    "sin2_2theta_mue": "ue4",
    "slope_e": "ue4",
    "slope_ee": "ue4",
    "slope_mue": "ue4",
    "slope_mu": "umu4",
    "slope_mumu": "umu4",
}


def upgraded(record: str, tree: Tree, version: int) -> Tree:
    """The fields of an old record as they are now. Nested ones are upgraded in their turn."""
    if version < 5 and record in _STEPS_TO_FORMAT_5:
        tree = _STEPS_TO_FORMAT_5[record](dict(tree))
    if version < 6 and record == "Tension":
        tree = {"tail": None, **tree}
    if version < 7 and record in ("Fit", "Regions", "Sensitivity"):
        tree = {"calibrations": {}, **tree}
    return tree


def _point(tree: Tree, prefix: str = "") -> Tree:
    """Take the three fields that held a point out of a tree."""
    values = {name: tree.pop(prefix + name, 0.0) for name in _HEADINGS}
    return {"names": list(values), **values}


def _channel(provenance: Tree) -> str:
    """That of the default plane."""
    return provenance.get("channels", ["ee"])[-1]


def _two_flavour_mixing(tree: Tree, channel: str) -> Any:
    return np.asarray(tree["umu4" if channel == "mumu" else "ue4"])


def _provenance(tree: Tree) -> Tree:
    channels = tree.pop("channels", ["ee"])
    parameters = tree.pop("parameters", ["dm2", "ue4"])
    free = {_FIELD_OF_PARAMETER.get(name, name) for name in parameters}
    # Fits of several channels reached mixings of 1, and priors did not.
    is_wide = len(channels) > 1 and not {"prior", "estimators"} & tree["settings"].keys()
    is_two_flavour = "sin2_2theta_mue" in parameters

    def parameter(name: str) -> Tree:
        low, high, lowest, null = 0.001, 1.0 if is_wide else _MAXIMAL_MIXING, 0.0, 0.0
        if name == "dm2":
            low, high, lowest, null = 0.01, 100.0, 0.01, 1.0
        if name not in free:
            low = high = lowest = 1.0 if is_two_flavour else null
        heading, label = _HEADINGS[name]
        ends = {"low": low, "high": high, "lowest": lowest, "null": null}
        return {"name": name, **ends, "is_log": True, "heading": heading, "label": label}

    space = {
        "physics": "3+1",
        "ranges": {str(k): parameter(name) for k, name in enumerate(_HEADINGS) if channels},
        "channels": channels,
        "plane_names": list(dict.fromkeys(channels[-1:] + list(_CHANNELS) * (len(channels) > 1))),
        "is_two_flavour": is_two_flavour,
        "chosen": {},
        "file": "",
    }
    return {"has_counts": False, "device": "not recorded", **tree, "space": space}


def _source(tree: Tree) -> Tree:
    return {"caveat": "", "variant": "", "file": "", **tree}


def _minimum(tree: Tree) -> Tree:
    return {"point": _point(tree), **tree}


def _best_fit(tree: Tree) -> Tree:
    return {"goodness_of_fit": None, "stand_ins": [], "chance": 0.0, "search_miss": 0.0, **tree}


def _trials(tree: Tree) -> Tree:
    return {"point": _point(tree), **tree}


def _scan(tree: Tree) -> Tree:
    channel = tree.pop("channel", None) or _channel(tree["provenance"])
    dm2, mixing = np.asarray(tree["dm2"]), _two_flavour_mixing(tree, channel)
    points = _point(tree) | {"dm2": dm2[:, None]}
    if (profiled := tree.pop("profiled_mixings", None)) is not None:
        points["ue4"], points["umu4"] = np.asarray(profiled)
    if tree.get("global_minimum") is None:
        # Formats 1 to 3 lack it. Only a dense scan of the whole range comes close.
        covers_dm2 = np.allclose(dm2[[0, -1]], [0.01, 100]) and len(dm2) >= 600
        is_whole = covers_dm2 and mixing[0] < 0.0016 and mixing[-1] > 0.696
        tree["global_minimum"] = float(np.min(tree["chi2"])) if is_whole else None
    return tree | {"dm2": dm2, "mixing": mixing, "points": points, "plane_name": channel}


def _feldman_cousins(tree: Tree) -> Tree:
    trials = tree["trials"]
    channel = tree.pop("channel", None) or _channel(trials["provenance"])
    if (mixing := tree.pop("grid_mixing", None)) is None:
        mixing = _two_flavour_mixing(trials, channel)[0]
    return tree | {"dm2": np.asarray(trials["dm2"])[:, 0], "mixing": mixing, "plane_name": channel}


def _fit(tree: Tree) -> Tree:
    return {"tail": None, "other_planes": {}, **tree}


def _sensitivity(tree: Tree) -> Tree:
    provenance = tree["provenance"]
    return tree | {"plane_name": provenance["settings"].get("plane") or _channel(provenance)}


def _weighted(tree: Tree) -> Tree:
    return {"point": _point(tree), **tree}


def _posterior(tree: Tree) -> Tree:
    def density(old: Tree) -> Tree:
        plane = old.get("channel") or _channel(tree["provenance"])
        return {"mixing_edges": old.get("ue4_edges"), **old, "plane_name": plane, "is_log": True}

    others = {key: density(each) for key, each in tree.get("other_densities", {}).items()}
    peak = _point(tree, "map_")
    return tree | {"map": peak, "density": density(tree["density"]), "other_densities": others}


def _identity(tree: Tree) -> Tree:
    return {"units": np.ones(1), **tree}


def _simulations(tree: Tree) -> Tree:
    return {"rows_written": np.array([tree["count"]], "<i8"), **tree}


def _network_fit(tree: Tree) -> Tree:
    return {"best": _point(tree, "best_"), **tree}


_STEPS_TO_FORMAT_5: dict[str, Callable[[Tree], Tree]] = {
    "Provenance": _provenance,
    "Source": _source,
    "Minimum": _minimum,
    "BestFit": _best_fit,
    "Trials": _trials,
    "Scan": _scan,
    "FeldmanCousins": _feldman_cousins,
    "Fit": _fit,
    "Sensitivity": _sensitivity,
    "Weighted": _weighted,
    "Posterior": _posterior,
    "Identity": _identity,
    "Simulations": _simulations,
    "NetworkFit": _network_fit,
}
