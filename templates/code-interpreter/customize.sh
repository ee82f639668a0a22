#!/bin/sh
# Runs once inside the new root, after the base template's script, with the interpreter's files in place.
set -eu

python3 -m compileall -q /usr/lib/python3/dist-packages/berth_interpreter

# Lists the fonts now, which would otherwise be done at each boot.
HOME=/root python3 -c 'import matplotlib.font_manager'
