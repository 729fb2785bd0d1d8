#!/usr/bin/env bash
# The command's limits, as docs/limits.md states them: input past one, even endless, is refused with
# 256 MiB of address space and 5 s of CPU time to spend.
# Usage: command_limits.sh KVLIFT
set -euo pipefail

kvlift=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
replay=(replay --no-gpu --primary-size 8MiB --secondary-size 8MiB --tokens-per-id 1)

refused() {
    local cause=$1 status=0 output
    output=$(ulimit -v 262144 -t 5 && "$kvlift" "${replay[@]}" "${@:2}" 2>&1) || status=$?
    if ((status == 0 || status > 2)) || [[ $output != *"$cause"* ]]; then
        echo "${*:2}: status $status, without \"$cause\": $output"
        exit 1
    fi
}

# Writes TEXT to FILE, padded with spaces to SIZE bytes.
padded() { { printf %s "$2" && head -c $(($3 - ${#2})) /dev/zero | tr '\0' ' '; } >"$folder/$1"; }
model() { echo "{\"num_hidden_layers\": $1, \"num_attention_heads\": $2, \"head_dim\": $3}"; }

padded trace '{"hash_ids": [1]}' $((16 << 20))
padded config.json "$(model 2 2 8)" $((16 << 20))
"$kvlift" "${replay[@]}" --model "$folder/config.json" "$folder/trace" >/dev/null

echo | tee -a "$folder/trace" >>"$folder/config.json"
refused "longer than the limit of 16777216 bytes" "$folder/trace"
refused "longer than the limit of 16777216 bytes" - </dev/zero
refused "must be on one line" - < <(echo '{' && yes)
# A session's own limit is beyond this cap.
refused "not the memory to read it" - < <(echo '{"requests": [' && cat /dev/zero)
refused "larger than the limit of 16777216 bytes" --generated --model "$folder/config.json"
refused "larger than the limit of 16777216 bytes" --generated --model /dev/zero

for count in 16385 4294967297; do
    for counts in "$count 2 8" "2 $count 8" "2 2 $count"; do
        read -r layers heads size <<<"$counts"
        model "$layers" "$heads" "$size" >"$folder/config.json"
        refused 16384 --generated --model "$folder/config.json"
        refused 16384 --generated --layers "$layers" --kv-heads "$heads" --head-size "$size"
    done
done

refused 65536 - <<<'{"block_size": 65537, "hash_ids": [1]}'
refused 65536 --generated --trace-tokens-per-id 65537
