"""What an axis of a figure says: matplotlib keeps only numbers, and this gives back the dates and names."""

import re
from typing import Any

import pandas
from matplotlib import category, dates, ticker
from matplotlib.axis import Axis

UNIT = re.compile(r"\s\((.+?)\)\s*$|\[(.+?)\]\s*$")


class Scale:
    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        self._ticks = [float(tick) for tick in axis.get_majorticklocs()]
        self._labels = axis.get_major_formatter().format_ticks(self._ticks)
        converter = axis.get_converter()
        # pandas counts a regular time series in periods. Its converters are private, as is matplotlib's for dates.
        self._is_period = type(converter).__name__ == "PeriodConverter"
        self._is_date = "Date" in type(converter).__name__
        self._is_category = isinstance(converter, category.StrCategoryConverter)

    @property
    def kind(self) -> str:
        if self._is_date or self._is_period:
            return "datetime"
        return "categorical" if self._is_category else self._axis.get_scale()

    def value(self, position: float) -> float | str:
        if self._is_period:
            frequency = getattr(self._axis.axes, "freq", None)
            return str(pandas.Period(ordinal=int(position), freq=frequency).start_time.isoformat())
        if self._is_date:
            return str(dates.num2date(position).replace(tzinfo=None).isoformat())
        return self.name(position) if self._is_category else float(position)

    def name(self, position: float) -> str:
        """Of a bar or a box that stands there."""
        is_named = self._is_category or isinstance(self._axis.get_major_locator(), ticker.FixedLocator)
        if is_named and self._ticks:
            return min(zip(self._ticks, self._labels, strict=True), key=lambda tick: abs(tick[0] - position))[1]
        return str(self.value(position)) if self.kind == "datetime" else f"{position:.12g}"

    def caption(self, prefix: str) -> dict[str, Any]:
        label = self._axis.get_label_text()
        unit = UNIT.search(label)
        return {f"{prefix}_label": label or None, f"{prefix}_unit": unit and (unit[1] or unit[2])}

    def ticks(self, prefix: str) -> dict[str, Any]:
        ticks = [self.value(tick) for tick in self._ticks] if self.kind == "datetime" else self._ticks
        return {f"{prefix}_ticks": ticks, f"{prefix}_tick_labels": self._labels, f"{prefix}_scale": self.kind}
