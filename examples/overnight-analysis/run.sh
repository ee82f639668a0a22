#!/bin/bash
# Usage: run.sh load https://HOST/FILE.csv    prints the id of a sandbox that holds the file as the table "data"
#        run.sh ask SANDBOX SQL
#
# The database is in the memory of one process, and is never saved. When nobody has asked anything for IDLE_TIMEOUT,
# Berth suspends the sandbox, which then takes no processor and no memory. The next question wakes it as it was.
set -euo pipefail

if [[ $# == 2 && $1 == load && $2 == https://*/* ]]; then
    host=${2#https://}
    sandbox=$(berth create --name analysis --idle-timeout "${IDLE_TIMEOUT:-30m}" --allow "${host%%/*}")
    trap 'berth rm "$sandbox"' ERR
    berth cp "$(dirname "$0")/analyst.py" "$sandbox:"
    berth exec "$sandbox" -- python3 analyst.py "$2" </dev/null
    # The data is in, and from here on nothing gets out.
    berth policy set "$sandbox" --default-action deny >/dev/null
    echo "$sandbox"
elif [[ $# == 3 && $1 == ask ]]; then
    berth exec "$2" -- curl --silent --show-error --fail-with-body --data-binary @- http://127.0.0.1:8000 <<<"$3"
else
    echo "usage: $0 load https://HOST/FILE.csv, or $0 ask SANDBOX SQL" >&2
    exit 2
fi
