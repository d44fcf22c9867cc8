"""The files of a store that has no list of them: one of format 1, or with a damaged record.

They are known by the names that the releases up to 0.3.0 could write.
"""

import re
from pathlib import Path

from jaxsterile.runs.log import begins_like_log

_REGIONS = r"(\.log|_(ee|mumu|mue)(\.log|_points\.npy))"
_TAIL = r"tail\.log|mixture\.npy"
_NAMES_BY_ANALYSIS = {
    "trials": r"trials\.log",
    "feldman_cousins": rf"grid{_REGIONS}",
    "tail": _TAIL,
    "fit": rf"grid{_REGIONS}|null\.log|{_TAIL}",
    "wilks": r"(null|sides|grid)\.log",
    "tension": rf"sides\.log|side_[ab]{_REGIONS}",
    "sensitivity": r"(observed_)?(grid\.log|rows_\d+_0\.\d+\.log|(dense|grid)_points\.npy)",
}


def unlisted_files(folder: Path, analysis: str | None) -> list[Path]:
    """The files of this analysis, or of any. Arrays come first, since logs depend on them."""
    names = "|".join(
        pattern for kind, pattern in _NAMES_BY_ANALYSIS.items() if analysis in (kind, None)
    )
    paths = [path for path in folder.iterdir() if re.fullmatch(names, path.name) and path.is_file()]
    arrays = [path for path in paths if path.suffix == ".npy"]
    logs = [path for path in paths if path.suffix == ".log" and begins_like_log(path)]
    return sorted(arrays) + sorted(logs)
