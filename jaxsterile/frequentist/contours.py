"""The edge of an excluded region: as limits, as lines, and in words."""

from dataclasses import dataclass
from typing import NamedTuple

import contourpy
import numpy as np
from jaxtyping import Float


class Line(NamedTuple):
    """One piece of a contour. If it is open, both its ends lie on the edge of the range."""

    dm2: Float[np.ndarray, " points"]
    amplitude: Float[np.ndarray, " points"]
    is_closed: bool


@dataclass(frozen=True, eq=False)
class Exclusion:
    """Points are excluded where `margin` is positive. dm2 is in eV^2."""

    dm2: Float[np.ndarray, " dm2"]
    amplitude: Float[np.ndarray, " amplitudes"]
    margin: Float[np.ndarray, "dm2 amplitudes"]

    @property
    def upper_limit(self) -> Float[np.ndarray, " dm2"]:
        """At each dm2, the amplitude above which all is excluded.

        It is NaN where full mixing is allowed, and 0 where no amplitude is.
        """
        is_allowed, rows = self.margin <= 0, np.arange(len(self.dm2))
        last = np.minimum(
            len(self.amplitude) - 1 - is_allowed[:, ::-1].argmax(axis=1), len(self.amplitude) - 2
        )
        inside, outside = self.margin[rows, last], self.margin[rows, last + 1]
        share = np.divide(inside, inside - outside, out=np.zeros(len(rows)), where=outside > inside)
        limit = np.exp(np.interp(last + share, range(len(self.amplitude)), np.log(self.amplitude)))
        return np.where(is_allowed[:, -1], np.nan, limit * is_allowed.any(axis=1))

    @property
    def lines(self) -> list[Line]:
        """The pieces of the contour."""
        if len(self.dm2) == 1:  # The pieces are points: where the margin changes its sign.
            logs, (margin,) = np.log(self.amplitude), self.margin
            steps = np.flatnonzero((margin[:-1] > 0) != (margin[1:] > 0))
            shares = margin[steps] / (margin[steps] - margin[steps + 1])
            crossings = np.exp(logs[steps] + shares * np.diff(logs)[steps])
            return [Line(self.dm2, np.array([each]), False) for each in crossings]
        generator = contourpy.contour_generator(
            np.log(self.amplitude), np.log(self.dm2), self.margin
        )
        pieces = (np.exp(np.asarray(piece)) for piece in generator.lines(0.0))
        return [Line(p[:, 1], p[:, 0], np.array_equal(p[0], p[-1])) for p in pieces]

    @property
    def excludes_no_oscillation(self) -> bool:
        """Whether the smallest amplitude is excluded at some dm2."""
        return bool((self.margin[:, 0] > 0).any())

    def summary(self) -> dict[str, object]:
        """The strongest limit, and the contour in words."""
        limit = np.where(self.upper_limit > 0, self.upper_limit, np.inf)
        row = limit.argmin()
        has_limit = np.isfinite(limit[row])
        return {
            "strongest_limit": float(limit[row]) if has_limit else None,
            "strongest_at_dm2": float(self.dm2[row]) if has_limit else None,
            "excludes_no_oscillation": self.excludes_no_oscillation,
            "description": str(self),
        }

    def __str__(self) -> str:
        limit, lines = self.upper_limit, self.lines
        if not (self.margin > 0).any():
            return "no limit in this range"
        if not lines:
            return "the whole range is excluded"
        if len(self.dm2) == 1:
            bound = (
                "no upper limit in this range" if np.isnan(limit[0]) else f"limit {limit[0]:.3g}"
            )
            return f"excludes no oscillation; {bound}" if self.excludes_no_oscillation else bound
        words = []
        if self.excludes_no_oscillation:
            everywhere = (self.margin[:, 0] > 0).all()
            words.append(f"excludes no oscillation{'' if everywhere else ' at some dm2'}")
        if (limit > 0).any():
            row = np.where(limit > 0, limit, np.inf).argmin()
            words.append(f"strongest limit {limit[row]:.3g}, at {self.dm2[row]:.3g} eV^2")
        bounded = self.dm2[~np.isnan(limit)]
        if not len(bounded):
            words.append("no upper limit in this range")
        else:
            has_gaps = np.isnan(limit[(self.dm2 > bounded[0]) & (self.dm2 < bounded[-1])]).any()
            places = {
                f"below {bounded[0]:.3g} eV^2": np.isnan(limit[0]),
                f"above {bounded[-1]:.3g} eV^2": np.isnan(limit[-1]),
                "in some bands of dm2": has_gaps,
            }
            if free := [place for place, is_free in places.items() if is_free]:
                words.append(f"no limit {' or '.join(free)}")
        is_open = not all(line.is_closed for line in lines)
        return "; ".join([*words, "open contour" if is_open else "closed contour"])
