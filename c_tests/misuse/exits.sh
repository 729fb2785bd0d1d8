#!/usr/bin/env bash
# Each way out of a process with transfers running gives status 0, no hang and no output.
# KVLIFT_EXIT_RUNS sets the runs of each way; exiting.c describes the ways.
# Usage: exits.sh LINKED_PROGRAM LOADING_PROGRAM LIBRARY ROUTE WAY...
set -euo pipefail

if [[ $4 == *peer && -z ${KVLIFT_NIXL_LIBRARY:-} ]]; then
    echo "skipped: KVLIFT_NIXL_LIBRARY does not name libnixl_capi.so"
    exit 77
fi
linked=$1 loading=$2 library=$3 route=$4 runs=${KVLIFT_EXIT_RUNS:-2}

# Each way's runs are dealt out to this many jobs, so that every core has one.
ways=("${@:5}")
jobs=$((($(nproc) + ${#ways[@]} - 1) / ${#ways[@]}))

repeat() {
    local way=$1 first=$2 program=$linked run status output
    if [[ $way == dlclose ]]; then program=$loading; fi
    for ((run = first; run < runs; run += jobs)); do
        status=0
        output=$(timeout --signal=KILL 30 "$program" "$route" "$way" "$run" "$library" 2>&1) || status=$?
        if [[ $status != 0 || -n $output ]]; then
            printf '%s, %s, run %d: status %d\n%s\n' "$route" "$way" "$run" "$status" "$output"
            return $((status == 77 ? 77 : 1))
        fi
    done
}

started=() result=0
for way in "${ways[@]}"; do
    for ((first = 0; first < jobs; first++)); do
        repeat "$way" "$first" &
        started+=($!)
    done
done
# A failure outweighs a skip.
for job in "${started[@]}"; do wait "$job" || result=$((result == 1 ? 1 : $?)); done
if ((result == 0)); then echo "$route: $runs clean runs each of ${ways[*]}"; fi
exit "$result"
