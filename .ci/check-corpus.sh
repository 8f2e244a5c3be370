#!/usr/bin/env bash
# Convert the acceptance corpus, which is kept beside the repository because it holds other people's models.
set -euo pipefail
check="$(dirname "$0")/../../shared/corpus/check"

if [[ -f $check ]]; then
    python "$check"
else
    echo "There is no ../shared/corpus, so it is not checked."
fi
