"""A stored result under its experiments' present titles, citations and origins."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxsterile.experiments.source import Source


def relabelled(record: Any, sources: Mapping[Source, Source]) -> Any:
    """A record with these sources replaced at every depth, or itself if none has changed."""
    if isinstance(record, Source):
        present = sources.get(record, record)
        # `==` would leave out the file, which may have moved.
        return record if dataclasses.asdict(present) == dataclasses.asdict(record) else present
    if isinstance(record, tuple):
        items = tuple(relabelled(item, sources) for item in record)
        return record if all(new is old for new, old in zip(items, record, strict=True)) else items
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        changes = {}
        for field in dataclasses.fields(record):
            old = getattr(record, field.name)
            if (new := relabelled(old, sources)) is not old:
                changes[field.name] = new
        return dataclasses.replace(record, **changes) if changes else record
    return record
