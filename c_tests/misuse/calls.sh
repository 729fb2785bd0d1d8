#!/usr/bin/env bash
# support/call_list.h has every function of the header, each pointer that one takes, and each pointer
# inside the structs that one reads; and it marks as sized just the structs that are.
# Usage: calls.sh NULLS_PROGRAM HEADER
set -euo pipefail

declared=$(grep -vE '^ */?\*|^#' "$2" | tr '\n' ' ' | tr ';' '\n' | awk '
    function last_word(text) { sub(/.*[ *]/, "", text); return text }
    function visit(prefix, declaration,    is_pointer, name, type, count, inner, i) {
        is_pointer = declaration ~ /\*|kvlift_stream |_callback /
        name = prefix last_word(declaration)
        if (match(declaration, /struct [a-z_0-9]+/)) type = substr(declaration, RSTART + 7, RLENGTH - 7)
        # Only kvlift makes a notification.
        if (is_pointer) print name (fields[type] ~ /struct_size/ && type != "kvlift_notification" ? " sized" : "")
        if (declaration ~ /\*const \*/) print name "[0]"
        count = declaration ~ /const struct [a-z_0-9]+ [*][a-z]/ || !is_pointer ? split(fields[type], inner, ";") : 0
        for (i = 1; i <= count; i++) visit(name ".", inner[i])
    }
    /typedef struct [a-z_0-9]+ [{]/ { sub(/.*typedef struct /, ""); open = $1; sub(/.*[{]/, "") }
    /^ *[}]/ { open = "" }
    open { fields[open] = fields[open] ";" $0; next }
    match($0, /kvlift_[a-z_0-9]+[(]/) {
        function_name = substr($0, RSTART, RLENGTH - 1)
        print function_name
        count = split(substr($0, RSTART + RLENGTH), parameters, /[,)]/)
        for (i = 1; i <= count; i++) visit(function_name " ", parameters[i])
    }' | sort -u)
# The first item of an array of structs stands for the array.
listed=$("$1" list | sed -E 's/\[0\]([. ])/\1/' | sort -u)
diff <(echo "$declared") <(echo "$listed")
