"""One attempt, in a fork: compresses `input` to `result` with the module that is named, and prints the size."""

import importlib
import sys
from pathlib import Path

module = importlib.import_module(sys.argv[1])
original = Path("input").read_bytes()
compressed = module.compress(original)
if module.decompress(compressed) != original:
    sys.exit("the result is damaged")
Path("result").write_bytes(compressed)
print(len(compressed))
