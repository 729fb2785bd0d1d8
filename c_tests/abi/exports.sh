#!/usr/bin/env bash
# The library has its SONAME, stays loaded, needs no CUDA, and exports the header's functions only.
# Usage: exports.sh LIBRARY HEADER
set -euxo pipefail

dynamic=$(readelf --dynamic "$1")
grep -q 'SONAME.*\[libkvlift\.so\.0\]' <<<"$dynamic"
grep -q NODELETE <<<"$dynamic"
if grep -E 'NEEDED.*(cuda|nvidia)' <<<"$dynamic"; then exit 1; fi

declared=$(grep -vE '^ ?/?\*' "$2" | grep -oE '\bkvlift_[a-z_0-9]+\(' | tr -d '(' | sort)
diff <(echo "$declared") <(nm --dynamic --defined-only --format=just-symbols "$1" | sort)
