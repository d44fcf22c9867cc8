"""The files of a store that has no list of them: one of format 1, or with a damaged record.

They are known by the names that the releases up to 0.3.0 could write, and those of pools.
"""

import re
from pathlib import Path

from jaxsterile.runs.log import begins_like_log

_REGIONS = r"(\.log|_(ee|mumu|mue)(\.log|_points\.npy))"
_TAIL = r"tail\.log|mixture\.npy"
_POOLS = r"\w+_pool_\d(_density\.log|\.log|_(places|members)\.npy|_plain_\w+\.log)"
_NAMES_BY_ANALYSIS = {
    "trials": r"trials\.log",
    "feldman_cousins": rf"grid{_REGIONS}",
    "tail": _TAIL,
    "fit": rf"grid{_REGIONS}|null\.log|{_TAIL}",
    "wilks": r"(null|sides|grid)\.log",
    "tension": rf"sides\.log|(side|region)_[ab]{_REGIONS}",
    "sensitivity": r"(observed_)?(grid\.log|rows_\d+_0\.\d+\.log|(dense|grid)_points\.npy)",
}


def unlisted_files(folder: Path, analysis: str | None) -> list[Path]:
    """The files of this analysis, or of any. Arrays come first, since logs depend on them."""
    patterns = [own for kind, own in _NAMES_BY_ANALYSIS.items() if analysis in (kind, None)]
    names = "|".join(patterns if analysis else [*patterns, _POOLS])
    paths = [path for path in folder.iterdir() if re.fullmatch(names, path.name) and path.is_file()]
    arrays = [path for path in paths if path.suffix == ".npy"]
    logs = [path for path in paths if path.suffix == ".log" and begins_like_log(path)]
    return sorted(arrays) + sorted(logs)
