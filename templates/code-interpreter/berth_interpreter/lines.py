"""The lines of a reply to /execute, from a kernel's messages."""

import json
import time
from typing import Any

Line = dict[str, Any]

CHART_TYPE = "e2b/chart"
DATA_TYPE = "e2b/data"
FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    CHART_TYPE: "chart",
    DATA_TYPE: "data",
}


def encode(line: Line) -> bytes:
    """All in ASCII, because the Python client also ends a line at U+0085, U+2028 and U+2029."""
    return json.dumps(line, ensure_ascii=True, allow_nan=False).encode() + b"\n"


def error(name: str, value: str, traceback: str = "") -> Line:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def _result(formats: dict[str, Any], is_main: bool) -> Line:
    line = {FIELDS[kind]: value for kind, value in formats.items() if kind in FIELDS}
    if extra := {kind: value for kind, value in formats.items() if kind not in FIELDS}:
        line["extra"] = extra
    text = line.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        line["text"] = text[1:-1]
    return {"type": "result", "is_main_result": is_main, **line}


def of_message(message: dict[str, Any]) -> Line | None:
    content = message["content"]
    match message["msg_type"]:
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "execute_result":
            return _result(content["data"], is_main=True)
        case "display_data" | "update_display_data":
            return _result(content["data"], is_main=False)
        case "error":
            return error(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    return None
