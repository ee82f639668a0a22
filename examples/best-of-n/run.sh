#!/bin/bash
# Usage: run.sh https://HOST/FILE OUTPUT
#
# Prepares one sandbox, forks it once for each way to do a task, tries them all at once, and keeps the best result. The
# task here is to compress a file. For an agent, an attempt is one sample from a model, and the score is its tests.
set -euo pipefail

if (($# != 2)) || [[ $1 != https://*/* ]]; then
    echo "usage: $0 https://HOST/FILE OUTPUT" >&2
    exit 2
fi
url=$1 output=$2 host=${1#https://}
attempts=(gzip bz2 lzma)

label=best-of-n=$$-$RANDOM
scores=$(mktemp)
trap 'rm "$scores"; berth rm --metadata "$label" >/dev/null' EXIT

# The slow part happens once.
parent=$(berth create --max-lifetime 1h --metadata "$label" --allow "${host%%/*}")
berth exec "$parent" -- curl --fail --silent --show-error --output input "$url" </dev/null
berth cp "$(dirname "$0")/attempt.py" "$parent:"

# The copies have the parent's files and labels. They get no network, and what one breaks is broken in that one only.
copies=$(berth fork "$parent" --count ${#attempts[@]} --default-action deny)
mapfile -t copies <<<"$copies"
for i in "${!attempts[@]}"; do
    if size=$(berth exec --timeout 5m "${copies[i]}" -- python3 attempt.py "${attempts[i]}" </dev/null) &&
        [[ $size =~ ^[0-9]+$ ]]; then
        echo "$size ${attempts[i]} ${copies[i]}" >>"$scores"
    fi &
done
wait

sort -n -o "$scores" "$scores"
awk '{ print $2 ": " $1 " bytes" }' "$scores"
read -r _ winner copy <"$scores" || { echo "every attempt failed" >&2 && exit 1; }
berth cp "$copy:result" - >"$output"
echo "Kept the result of $winner in $output"
