#!/usr/bin/python3
"""Prints the C source that builds the given files into the program, as api/console/files.h declares them."""

import hashlib
import sys
from pathlib import Path

CONTENT_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
}


def main() -> None:
    files = [Path(argument) for argument in sys.argv[1:]]
    print('#include "api/console/files.h"\n#include "base/embed.h"\n')
    for number, file in enumerate(files):
        print(f'EMBED(console_file_{number}, "{file}")')
    print("\nconst ConsoleFile CONSOLE_FILES[] = {")
    for number, file in enumerate(files):
        path = "/" if file.name == "index.html" else f"/console/{file.name}"
        etag = hashlib.sha256(file.read_bytes()).hexdigest()[:32]
        print(f'    {{"{path}", "{CONTENT_TYPES[file.suffix]}", "\\"{etag}\\"", console_file_{number}}},')
    print("    {0},\n};")


if __name__ == "__main__":
    main()
