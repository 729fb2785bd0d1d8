#!/usr/bin/env bash
# Builds a C program against an installed kvlift with the flags from pkg-config, and runs it.
# Usage: compile_and_run.sh LIBRARY_FOLDER SOURCE
set -euo pipefail

if ! command -v pkg-config >/dev/null; then
    echo "skipped: pkg-config is not installed"
    exit 77
fi

program=$(mktemp)
trap 'rm -f "$program"' EXIT
# pkg-config escapes spaces with backslashes, which xargs undoes.
PKG_CONFIG_PATH=$1/pkgconfig pkg-config --cflags --libs kvlift |
    xargs cc -std=c11 -Wall -Wextra -Werror "$2" -o "$program"
LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$program"
