#!/usr/bin/env bash
# Compiles each C and C++ sample in the given pages, after the header that it would include.
# Usage: doc_samples.sh INCLUDE_FOLDER PAGE...
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
awk -v folder="$folder" '
    /^```/ { file = "" }
    file { print > file }
    /^```(c|cpp)$/ { file = folder "/" ++count "." substr($0, 4); printf "#line %d \"%s\"\n", FNR + 1, FILENAME > file }
' "${@:2}"

flags=(-fsyntax-only -Wall -Wextra -Werror -I "$1")
# With no sample of a language, its pattern stays as it is and fails.
cc -std=c11 "${flags[@]}" -include kvlift.h "$folder"/*.c
c++ -std=c++17 "${flags[@]}" -include kvlift.hpp "$folder"/*.cpp
