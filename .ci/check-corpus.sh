#!/usr/bin/env bash
# Check that each case named in corpus-passing.txt still passes. When another case starts to pass, add its name there.
# The acceptance corpus is kept beside the repository, because it holds other people's models.
set -euo pipefail
cd "$(dirname "$0")"
check=../../shared/corpus/check

if [[ ! -f $check ]]; then
    echo "There is no ../shared/corpus, so it is not checked."
    exit 0
fi

log=$(mktemp)
trap 'rm -f "$log"' EXIT
# The tests have already run the cases that tests/cases holds a copy of.
mapfile -t expected < <(
    while read -r name; do compgen -G "../tests/cases/*/${name#*/}" >/dev/null || echo "$name"; done < corpus-passing.txt
)
# A name also selects the cases whose names contain it. Those may fail, so the log decides, and not the exit status.
python "$check" "${expected[@]}" | tee "$log" || true

lost=$(comm -23 <(printf '%s\n' "${expected[@]}" | sort) <(awk '$1 == "ok" { print $2 }' "$log" | sort))
if [[ -n $lost ]]; then
    printf 'These cases no longer pass, or are missing from the corpus:\n%s\n' "$lost" >&2
    exit 1
fi
echo "All ${#expected[@]} cases that are expected to pass do."
