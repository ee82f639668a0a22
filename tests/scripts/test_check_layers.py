import subprocess
from pathlib import Path

import pytest

CHECK_LAYERS = Path(__file__).parents[2] / "scripts/check-layers"
HEADERS = ["api/e2b/api.h", "base/text.h", "control/control.h", "http/url.h", "store/sql.h"]


def check(root, source, line):
    for path, text in [*((header, "") for header in HEADERS), (source, f"#include <stdio.h>\n{line}\n")]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return subprocess.run([CHECK_LAYERS, root], capture_output=True, text=True)


@pytest.mark.parametrize("header", ["base/text.h", "http/url.h", "url.h"])
def test_a_folder_may_use_itself_and_lower_rows(tmp_path, header):
    assert check(tmp_path, "http/a.c", f'#include "{header}"').returncode == 0


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("base/a.h", '#include "control/control.h"'),
        ("base/a.c", "#  include <control/control.h>"),
        ("base/a.c", '#include "../control/control.h"'),
        ("http/a.c", '#include "store/sql.h"'),
        ("api/native/a.c", '#include "api/e2b/api.h"'),
    ],
)
def test_using_a_higher_row_or_a_neighbour_fails(tmp_path, source, line):
    result = check(tmp_path, source, line)
    assert result.returncode == 1
    assert f"{source}:2:" in result.stdout


def test_a_folder_without_a_row_fails(tmp_path):
    result = check(tmp_path, "misc/a.c", "")
    assert result.returncode == 1
    assert "has no row" in result.stdout


def test_a_tree_without_sources_fails(tmp_path):
    assert subprocess.run([CHECK_LAYERS, tmp_path], capture_output=True).returncode == 2
