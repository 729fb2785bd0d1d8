# Writes the licences of the crates that the library and the command link to the file `output`. The caller also sets
# `cargo` and `source`, the checkout. It runs at install, when cargo has fetched every crate.
execute_process(COMMAND "${cargo}" tree --locked --package kvlift --package kvlift-cli
    --edges normal,no-proc-macro --prefix none --format "{p}: {l}"
    WORKING_DIRECTORY "${source}" OUTPUT_VARIABLE tree COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^ \n]+ v[^ :]+: [^(\n]*[^ (\n]" crates "${tree}")
list(REMOVE_DUPLICATES crates)
list(SORT crates)

set(home "$ENV{CARGO_HOME}")
if(NOT home)
    set(home "$ENV{HOME}/.cargo")
endif()

file(WRITE "${output}" "kvlift links these crates, and Rust's standard library (MIT OR Apache-2.0).\n")
foreach(crate IN LISTS crates)
    file(APPEND "${output}" "\n======== ${crate}\n")
    string(REGEX REPLACE " v([^:]+):.*" "-\\1" folder "${crate}")
    set(folder "${home}/registry/src/*/${folder}")
    file(GLOB texts LIST_DIRECTORIES false "${folder}/LICENSE*" "${folder}/COPYING*" "${folder}/NOTICE*")
    foreach(path IN LISTS texts)
        file(READ "${path}" text)
        string(SHA256 hash "${text}")
        if(DEFINED seen_${hash})
            set(text "The same text as for ${seen_${hash}}.\n")
        else()
            string(REGEX REPLACE ":.*" "" seen_${hash} "${crate}")
        endif()
        file(APPEND "${output}" "\n${text}")
    endforeach()
endforeach()
