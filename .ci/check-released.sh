#!/usr/bin/env bash
# Check that the names, flags and stored files of earlier releases still work. They are kept beside the repository.
set -euo pipefail
check="$(dirname "$0")/../../shared/released/check"

if [[ -f $check ]]; then
    bash "$check"
else
    echo "There is no ../shared/released, so earlier releases are not checked."
fi
