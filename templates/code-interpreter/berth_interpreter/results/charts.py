"""The data of a matplotlib figure, in the forms that E2B's clients model."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Wedge

from .axes import Scale

Chart = dict[str, Any]

BOX_ATTRIBUTE = "_box_statistics"
BOX_FIELDS = {"min": "whislo", "first_quartile": "q1", "median": "med", "third_quartile": "q3", "max": "whishi"}
ANGLE_DIGITS = 4  # matplotlib divides a pie in single precision


def note_boxes() -> None:
    """A box plot is drawn as loose lines, so this leaves each box's numbers on the line of its median."""
    draw = Axes.bxp

    @functools.wraps(draw)
    def draw_and_note(self: Axes, bxpstats: Any, *arguments: Any, **options: Any) -> Any:
        artists = draw(self, bxpstats, *arguments, **options)
        for median, statistics in zip(artists["medians"], bxpstats, strict=False):
            setattr(median, BOX_ATTRIBUTE, statistics)
        return artists

    Axes.bxp = draw_and_note  # type: ignore[method-assign]


def _label(artist: Any, fallback: str) -> str:
    """matplotlib gives a label with an underscore to what has none."""
    label = str(artist.get_label() or "_")
    return fallback if label.startswith("_") else label


def _scales(axes: Axes, is_horizontal: bool = False) -> tuple[Scale, Scale]:
    """For bars and boxes, x is always the axis of their names."""
    x, y = Scale(axes.xaxis), Scale(axes.yaxis)
    return (y, x) if is_horizontal else (x, y)


def _pie(axes: Axes) -> Chart | None:
    elements = [
        {"label": wedge.get_label(), "angle": round(abs(wedge.theta2 - wedge.theta1), ANGLE_DIGITS), "radius": wedge.r}
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def _boxes(axes: Axes) -> Chart | None:
    medians = [line for line in axes.lines if hasattr(line, BOX_ATTRIBUTE)]
    if not medians:
        return None
    is_horizontal = any(numpy.ptp(numpy.asarray(line.get_ydata())) > 0 for line in medians)
    x, y = _scales(axes, is_horizontal)
    elements = []
    for line in medians:
        statistics = getattr(line, BOX_ATTRIBUTE)
        position = numpy.asarray(line.get_xydata())[:, int(is_horizontal)].mean()
        numbers = {field: statistics[key] for field, key in BOX_FIELDS.items()}
        elements.append({"label": x.name(position), **numbers, "outliers": statistics.get("fliers", [])})
    return {"type": "box_and_whisker", "elements": elements, **x.caption("x"), **y.caption("y")}


def _bars(axes: Axes) -> Chart | None:
    groups = [container for container in axes.containers if isinstance(container, BarContainer)]
    if not groups:
        return None
    is_horizontal = groups[0].orientation == "horizontal"
    x, y = _scales(axes, is_horizontal)
    elements = [
        {
            "label": x.name(bar.get_y() + bar.get_height() / 2 if is_horizontal else bar.get_x() + bar.get_width() / 2),
            "group": _label(group, _label(group[0], f"Group {number}")),
            "value": bar.get_width() if is_horizontal else bar.get_height(),
        }
        for number, group in enumerate(groups)
        for bar in group
    ]
    return {"type": "bar", "elements": elements, **x.caption("x"), **y.caption("y")}


def _points(axes: Axes, kind: str, noun: str, artists: Iterable[Line2D | PathCollection]) -> Chart | None:
    x, y = _scales(axes)
    elements: list[Chart] = []
    for artist in artists:
        pairs = artist.get_xydata() if isinstance(artist, Line2D) else artist.get_offsets()
        rows = numpy.ma.filled(pairs, math.nan).tolist()
        if points := [(x.value(a), y.value(b)) for a, b in rows if math.isfinite(a) and math.isfinite(b)]:
            elements.append({"label": _label(artist, f"{noun} {len(elements)}"), "points": points})
    if not elements:
        return None
    return {"type": kind, "elements": elements, **x.caption("x"), **y.caption("y"), **x.ticks("x"), **y.ticks("y")}


def _data_lines(axes: Axes) -> list[Line2D]:
    """Rules across the whole plot, as from `axhline`, are not data."""
    return [line for line in axes.lines if line.get_transform() is axes.transData]


def _lines(axes: Axes) -> Chart | None:
    return _points(axes, "line", "Line", _data_lines(axes))


def _scatter(axes: Axes) -> Chart | None:
    return _points(axes, "scatter", "Dataset", [dots for dots in axes.collections if isinstance(dots, PathCollection)])


def _chart_of_axes(axes: Axes) -> Chart:
    """Of a plot that mixes kinds, the first of these is described."""
    readers = (_pie, _boxes, _bars, _lines, _scatter) if axes.name == "rectilinear" else ()
    chart = next(filter(None, (read(axes) for read in readers)), {"type": "unknown", "elements": []})
    return {**chart, "title": axes.get_title() or axes.get_title("left") or axes.get_title("right") or None}


def chart_of(figure: Figure) -> Chart:
    charts = [_chart_of_axes(axes) for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    title = figure.get_suptitle() or None
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}
