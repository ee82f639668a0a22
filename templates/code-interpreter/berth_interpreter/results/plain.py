"""Python's values as strict JSON: NaN, infinities and missing values become null, and times become ISO 8601."""

import dataclasses
import datetime
import enum
import math
from collections.abc import Mapping

import numpy
import pandas


def plain(value: object) -> object:
    """What has no form in JSON becomes its text."""
    match value:
        case enum.Enum():
            return plain(value.value)
        case None | bool() | int():
            return value
        case str():
            return value.encode(errors="replace").decode()
        case float() | numpy.floating():
            return float(value) if math.isfinite(value) else None
        case _ if value is pandas.NaT or value is pandas.NA:
            return None
        case numpy.datetime64():
            return plain(pandas.Timestamp(value))
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta() | numpy.timedelta64():
            return None if pandas.isna(value) else pandas.Timedelta(value).isoformat()
        case numpy.integer() | numpy.bool_():
            return value.item()
        case Mapping():
            return {_key(key): plain(item) for key, item in value.items()}
        case numpy.ndarray() if value.ndim == 0:
            return plain(value[()])
        case list() | tuple() | set() | frozenset() | numpy.ndarray():
            return [plain(item) for item in value]
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return plain(str(value))


def _key(key: object) -> str:
    text = plain(key)
    return text if isinstance(text, str) else str(key)


def columns(table: pandas.DataFrame) -> dict[str, object]:
    """A name that repeats gets a number, as when pandas reads a CSV file."""
    result: dict[str, object] = {}
    for label, column in table.items():
        name, repeats = _key(label), 0
        while name in result:
            repeats += 1
            name = f"{_key(label)}.{repeats}"
        result[name] = plain(column.tolist())
    return result
