"""The units of a table of masses or of squared masses, however they are spelt."""

import re

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.table import Column

_MARKUP = re.compile(r"\\(?:mathrm|textrm|text|rm|,)|\*\*|[\s${}^]")
_SUPERSCRIPTS = str.maketrans("\N{SUPERSCRIPT TWO}\N{SUPERSCRIPT FOUR}", "24")
_ENERGY = r"([mkK]?)[eE][vV]"
_SPELLINGS = {
    "m_s": [rf"{_ENERGY}(?:/c2)?"],
    "dm2": [rf"{_ENERGY}2(?:/c4)?", rf"\({_ENERGY}(?:/c2)?\)2"],
}
_CHOICES = {"m_s": "eV, meV or keV", "dm2": "eV^2, meV^2 or keV^2"}
_PREFIXES = {"": 1.0, "m": 1e-3, "k": 1e3, "K": 1e3}


def mass_unit_ev(name: str, column: Column) -> float:
    """The unit of a column `m_s`, or the root of that of a column `dm2`. By default it is 1 eV."""
    if not column.unit:
        return 1.0
    unit = _MARKUP.sub("", column.unit).translate(_SUPERSCRIPTS)
    for spelling in _SPELLINGS[name]:
        # Without its capital V, "mev" could as well be MeV.
        if (found := re.fullmatch(spelling, unit)) and (found[1] != "m" or "meV" in unit):
            return _PREFIXES[found[1]]
    raise InputError(
        f"{column.block.path}, column {column.heading!r}, is in {column.unit!r}, but {name} must "
        f"be in {_CHOICES[name]}: m_s is a mass, and dm2 a squared mass"
    )
