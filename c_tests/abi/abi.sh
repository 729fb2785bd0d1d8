#!/usr/bin/env bash
# The package keeps the interface of every release, and each kind of break in its header is noticed.
# Usage: abi.sh HEADER LIBRARY COMMAND
set -euo pipefail

here=$(dirname "$0") header=$1 library=$2 command=$3
check() { python3 "$here/../../scripts/abi.py" "$here/../released/interface.txt" "$1" "$library" "$command"; }
check "$header"

edited=$(mktemp --suffix=.h)
trap 'rm "$edited"' EXIT
# After the edit by sed, exactly this many facts are lost.
loses() {
    sed "$2" "$header" >"$edited"
    if cmp -s "$header" "$edited"; then echo "$2 changes nothing" && exit 1; fi
    [ "$(check "$edited" | grep -c '^no longer holds')" = "$1" ] || { echo "$2 does not lose $1 facts" && exit 1; }
}
loses 1 's/define KVLIFT_ERR_IO 13/define KVLIFT_ERR_IO 41/'
loses 1 's/define KVLIFT_MAX_BLOCK_COUNT 1/define KVLIFT_MAX_BLOCK_COUNT /'
loses 0 's/define KVLIFT_MAX_BLOCK_COUNT /&1/'
loses 2 's/uint32_t start;/uint32_t end;/; t; s/uint32_t end;/uint32_t start;/'
loses 1 's/uint32_t hops;/int32_t hops;/'
loses 1 's/^} kvlift_plane;/uint64_t more; &/'
loses 0 's/^} kvlift_fill_options;/uint64_t more; &/'
loses 1 's/^} kvlift_fill_options;/uint32_t more; &/'
loses 1 's/kvlift_preset_name(size_t index/kvlift_preset_name(int index/'
loses 0 's/kvlift_preset_name(size_t index/kvlift_preset_name(size_t number/'
loses 1 '/ \*kvlift_version(void);/d'
