import base64
import json

import httpx
import pytest

PRELUDE = "import datetime as dt, decimal, numpy as np, pandas as pd, matplotlib.pyplot as plt\n"


@pytest.fixture
def result(run):
    return lambda code: run(PRELUDE + code).results[-1]


@pytest.fixture
def chart(result):
    def draw(code):
        figure = result(code + "\nplt.show()")
        assert base64.b64decode(figure.png).startswith(b"\x89PNG") and not figure.extra
        return figure.chart

    return draw


def test_a_table_with_missing_values_and_dates_is_strict_json(url):
    code = """pd.DataFrame({
        "float": [np.nan, np.inf, -np.inf, 0.5],
        "time": pd.to_datetime(["2024-01-02 03:04:05", None, None, None], utc=True),
        "span": pd.to_timedelta([None, None, None, "90s"]),
        "int": pd.array([1, None, 3, 4], dtype="Int64"),
        7: [dt.date(2024, 1, 2), decimal.Decimal("1.10"), {"deep": [np.float32("nan")]}, np.int8(1)],
    })"""
    text = httpx.post(f"{url}/execute", json={"code": PRELUDE + code}, timeout=60).text
    lines = [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]
    assert [line["type"] for line in lines if line["type"] != "keepalive"][1:] == ["result", "end_of_execution"]
    assert "<table" in lines[-2]["html"]
    assert lines[-2]["data"] == {
        "float": [None, None, None, 0.5],
        "time": ["2024-01-02T03:04:05+00:00", None, None, None],
        "span": [None, None, None, "P0DT0H1M30S"],
        "int": [1, None, 3, 4],
        "7": ["2024-01-02", "1.10", {"deep": [None]}, 1],
    }


def test_no_column_is_lost_to_another_of_its_name(result):
    assert result("pd.DataFrame([[1, 2, 3]], columns=['a', 'a', 'a'])").data == {"a": [1], "a.1": [2], "a.2": [3]}


def test_lists_and_dicts_are_json_where_they_can_be(result):
    assert result("{1: np.arange(2), 'x': (float('nan'), True)}").json == {"1": [0, 1], "x": [None, True]}
    assert result("from IPython.display import JSON; JSON({'a': np.inf})").json == {"a": None}
    cycle = result("cycle = []; cycle.append(cycle); cycle")
    assert (cycle.text, cycle.json) == ("[[...]]", None)


def test_each_format_has_its_field(result):
    kinds = {"text/markdown": "m", "text/latex": "l", "image/svg+xml": "s", "application/pdf": "p", "x/own": "o"}
    shown = result(f"display({kinds}, raw=True)")
    assert (shown.markdown, shown.latex, shown.svg, shown.pdf, shown.extra) == ("m", "l", "s", "p", {"x/own": "o"})


@pytest.mark.parametrize("ending", ["image", "image.save('saved.png')", "image.show();"])
def test_an_image_is_a_result(run, ending):
    [shown] = run(f"from PIL import Image\nimage = Image.new('RGB', (2, 2))\n{ending}").results
    assert base64.b64decode(shown.png).startswith(b"\x89PNG")


def test_an_image_is_shown_as_a_result_though_a_desktops_viewer_is_installed(run):
    execution = run("""
from PIL import Image, ImageShow
class Desktop(ImageShow.Viewer):
    def show_image(self, image, **options):
        return 1
ImageShow._viewers.insert(-1, Desktop())  # where Pillow puts xdg-open
Image.new('RGB', (2, 2)).show()""")
    assert [bool(shown.png) for shown in execution.results] == [True]


def test_lines_have_points_units_and_scales(chart):
    line = chart("""
plt.plot([dt.date(2024, 1, day) for day in (1, 2, 3)], [1, np.nan, 100], label='load')
plt.plot([dt.date(2024, 1, 1)], [5]); plt.axhline(3); plt.grid(); plt.yscale('log')
plt.title('T'); plt.xlabel('Day'); plt.ylabel('Power (kW)')""")
    assert (line.type, line.title, line.x_unit, line.y_label, line.y_unit) == ("line", "T", None, "Power (kW)", "kW")
    assert (line.x_scale, line.y_scale, line.x_ticks[0]) == ("datetime", "log", "2024-01-01T00:00:00")
    assert len(line.y_ticks) == len(line.y_tick_labels) > 0
    assert [(element.label, element.points) for element in line.elements] == [
        ("load", [("2024-01-01T00:00:00", 1), ("2024-01-03T00:00:00", 100)]),
        ("Line 1", [("2024-01-01T00:00:00", 5)]),
    ]


def test_a_time_series_from_pandas_has_dates(chart):
    line = chart("pd.Series([4, 5, 6], pd.date_range('2024-01-01', periods=3, freq='MS')).plot()")
    assert (line.x_scale, line.elements[0].points[1]) == ("datetime", ("2024-02-01T00:00:00", 5))


def test_a_scatter_plot_keeps_its_categories_and_is_one_chart_with_its_colorbar(chart):
    dots = chart("plt.scatter(['a', 'b'], [1, 2], c=[0, 1], label='dots'); plt.colorbar()")
    assert (dots.type, dots.title, dots.x_scale, dots.y_scale) == ("scatter", None, "categorical", "linear")
    assert (dots.elements[0].label, dots.elements[0].points) == ("dots", [("a", 1), ("b", 2)])


@pytest.mark.parametrize(
    ("code", "bars"),
    [
        ("plt.bar(['a', 'b'], [1, -2], label='g')", [("a", "g", 1), ("b", "g", -2)]),
        ("plt.barh(['a', 'b'], [1, 2])", [("a", "Group 0", 1), ("b", "Group 0", 2)]),
        ("plt.bar([2020, 2024], [1, 2], label='g')", [("2020", "g", 1), ("2024", "g", 2)]),
        ("plt.hist([0, 0, 2], bins=2, label='g')", [("0.5", "g", 2), ("1.5", "g", 1)]),
        (
            "pd.DataFrame({'g': [1, 2], 'h': [3, 4]}, index=['a', 'b']).plot.bar()",
            [("a", "g", 1), ("b", "g", 2), ("a", "h", 3), ("b", "h", 4)],
        ),
    ],
)
def test_bars_have_names_groups_and_values(chart, code, bars):
    assert [(bar.label, bar.group, bar.value) for bar in chart(code).elements] == bars


def test_a_pie_has_angles(chart):
    pie = chart("plt.pie([9, 1], labels=['most', 'rest'], radius=2, shadow=True)")
    assert [(part.label, part.angle, part.radius) for part in pie.elements] == [("most", 324, 2), ("rest", 36, 2)]


@pytest.mark.parametrize("orientation", ["vertical", "horizontal"])
def test_boxes_have_their_statistics(chart, orientation):
    boxes = chart(f"plt.boxplot([[1, 2, 3, 4, 50], [7]], tick_labels=['a', 'b'], orientation='{orientation}')")
    assert [
        (box.label, box.min, box.first_quartile, box.median, box.third_quartile, box.max, box.outliers)
        for box in boxes.elements
    ] == [("a", 1, 2, 3, 4, 4, [50]), ("b", 7, 7, 7, 7, 7, [])]


def test_subplots_are_a_superchart_and_other_drawings_are_unknown(chart):
    both = chart("f, (a, b) = plt.subplots(2); f.suptitle('both'); a.plot([1]); b.imshow([[1]]); b.set_title('image')")
    assert (both.type, both.title) == ("superchart", "both")
    assert [(part.type, part.title) for part in both.elements] == [("line", None), ("unknown", "image")]
