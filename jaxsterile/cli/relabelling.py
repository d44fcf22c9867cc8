"""A stored result under its experiments' present titles, citations and origins."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar, cast

from jaxsterile.experiments.source import Source

Record = TypeVar("Record")


def relabelled(record: Record, sources: Mapping[Source, Source]) -> Record:
    """A record with these sources replaced at every depth, or itself if none has changed."""
    if isinstance(record, Source):
        present = sources.get(record, record)
        # `==` would leave out the file, which may have moved.
        is_same = dataclasses.asdict(present) == dataclasses.asdict(record)
        return record if is_same else cast(Record, present)
    if isinstance(record, tuple):
        items = tuple(relabelled(item, sources) for item in record)
        is_same = all(new is old for new, old in zip(items, record, strict=True))
        return record if is_same else cast(Record, items)
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        changes = {}
        for field in dataclasses.fields(record):
            old = getattr(record, field.name)
            if (new := relabelled(old, sources)) is not old:
                changes[field.name] = new
        return dataclasses.replace(record, **changes) if changes else record
    return record
