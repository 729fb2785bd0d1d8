# The C suites, built against an installed kvlift: cmake -S c_tests -B B -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(kvlift_tests LANGUAGES C CXX)

find_package(kvlift 0.1 REQUIRED)
find_package(Threads REQUIRED)
enable_testing()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
# As a system header, kvlift.h would be excused from warnings.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-O2 -g -Wall -Wextra -Werror)

add_library(support STATIC support/blake3.c support/check.c support/cuda.c support/draw.c support/forbid.c
    support/geometry.c support/mirror.c support/model.c support/peer.c support/raw.c support/stall.c)
target_link_libraries(support PUBLIC kvlift::kvlift Threads::Threads ${CMAKE_DL_LIBS})

set(test_timeout 180 CACHE STRING "Seconds after which a test counts as hung")
function(add_check name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${test_timeout}
        TIMEOUT_SIGNAL_NAME SIGTERM)
endfunction()

set(host_only durability file_creation file_pools file_sharing layouts options peer_closing peer_metadata
    peer_reconnects peer_resets peer_stalled shards without_cuda)
# These take the argument "gpu" to cover pinned and device memory too.
set(every_storage completion digests file_fallbacks file_faults forks large_offsets layout_hazards lifetimes overlap
    peer_hazards peer_notifications peer_processes plane_refusals pools presets property refusals reshard routes
    runtime_bytes stalled strategies stress tensors threads vectors)
list(APPEND every_storage inheritance)
list(APPEND every_storage delivered_digests failed_legs peer_late_writes small_transfers)
set(gpu_only batch_copy digest_order disk_order good_guest gpu_fault gpu_fault_routes gpu_full held_streams
    lazy_loading no_stray_context peer_full_stream peer_gpu_direct peer_vmm pieces pinning stream_order)

foreach(name IN LISTS host_only every_storage gpu_only)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE support)
    if(NOT name IN_LIST gpu_only)
        add_check(${name} ${name})
    endif()
    if(NOT name IN_LIST host_only)
        add_check(gpu.${name} ${name} gpu)
    endif()
endforeach()

add_executable(peer_turns peer_turns.c)
target_link_libraries(peer_turns PRIVATE support)
add_check(peer_turns peer_turns)
foreach(name delivered_digests failed_legs small_transfers)
    add_check(${name}.peers ${name} peers)
    add_check(gpu.${name}.peers ${name} gpu peers)
endforeach()

foreach(name batch_copy pinning)
    target_sources(${name} PRIVATE support/intercept.c)
endforeach()
foreach(name gpu_fault_routes no_stray_context)
    add_check(gpu.${name}.peers ${name} peers)
endforeach()
foreach(way spill load)
    add_check(gpu.gpu_fault_routes.${way} gpu_fault_routes ${way})
endforeach()
add_check(inheritance.peers inheritance peers)
add_check(gpu.inheritance.peers inheritance gpu peers)
add_check(gpu.peer_vmm.direct peer_vmm direct)
add_check(gpu.peer_gpu_direct.full peer_gpu_direct full)
# These take most or all of the GPU's memory.
set_tests_properties(gpu.good_guest gpu.gpu_full gpu.peer_gpu_direct.full PROPERTIES RUN_SERIAL ON)
add_check(gpu.pinning.pieces pinning pieces)
# This takes 64 GiB of the host's.
set_tests_properties(gpu.pinning.pieces PROPERTIES RUN_SERIAL ON)

target_sources(stress PRIVATE stress_settle.c stress_sites.c stress_submit.c stress_visit.c)

foreach(name file_faults property stress)
    add_check(${name}.nixl ${name} nixl)
    add_check(gpu.${name}.nixl ${name} gpu nixl)
endforeach()
add_check(gpu.property.direct property gpu nixl direct)
foreach(name large_offsets layout_hazards reshard)
    add_check(${name}.peers ${name} peers)
    add_check(gpu.${name}.peers ${name} gpu peers)
endforeach()
add_check(gpu.digest_order.large digest_order gpu large)
add_check(peer_reconnects.outage peer_reconnects outage)
add_check(peer_processes.tcp peer_processes tcp)
foreach(name nixl_missing peer_faults soak)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE support)
endforeach()
add_check(soak soak)
add_check(gpu.soak soak gpu)
# KVLIFT_SECONDS sets how long these run, and they notice a hang themselves.
set_tests_properties(soak gpu.soak PROPERTIES TIMEOUT 86400)
add_check(nixl_missing nixl_missing $<TARGET_FILE:kvlift::kvlift>)
foreach(fault kill_sender kill_receiver stop cut)
    add_check(peer_faults.${fault} peer_faults ${fault})
endforeach()

add_executable(header header.cpp)
target_link_libraries(header PRIVATE kvlift::kvlift)
target_compile_options(header PRIVATE -Wpedantic)
add_check(header header)

get_target_property(include_dir kvlift::kvlift INTERFACE_INCLUDE_DIRECTORIES)
add_check(exports bash "${PROJECT_SOURCE_DIR}/exports.sh" $<TARGET_FILE:kvlift::kvlift> "${include_dir}/kvlift.h")
file(GLOB pages "${PROJECT_SOURCE_DIR}/../README.md" "${PROJECT_SOURCE_DIR}/../docs/*.md")
add_check(doc_samples bash "${PROJECT_SOURCE_DIR}/doc_samples.sh" "${include_dir}" ${pages})
add_custom_command(OUTPUT layout_samples.h DEPENDS ../docs/layouts.md VERBATIM
    COMMAND awk [[/^```/ { sample = 0 } sample { print > "layout_samples.h" } /^```c$/ { sample = 1 }]]
        "${PROJECT_SOURCE_DIR}/../docs/layouts.md")
add_executable(recipes recipes.c layout_samples.h)
target_include_directories(recipes PRIVATE "${PROJECT_BINARY_DIR}")
target_link_libraries(recipes PRIVATE support)
add_check(recipes recipes)
add_check(abi bash "${PROJECT_SOURCE_DIR}/abi.sh" "${include_dir}/kvlift.h" $<TARGET_FILE:kvlift::kvlift>
    "${include_dir}/../bin/kvlift")
add_executable(stored stored.c)
target_link_libraries(stored PRIVATE support)
add_check(stored stored "${PROJECT_SOURCE_DIR}/released")
add_check(pkg_config bash "${PROJECT_SOURCE_DIR}/compile_and_run.sh" $<TARGET_FILE_DIR:kvlift::kvlift>
    "${PROJECT_SOURCE_DIR}/../examples/offload.c")

add_executable(example_offload ../examples/offload.c)
target_link_libraries(example_offload PRIVATE kvlift::kvlift)
add_check(example_offload example_offload)

foreach(name prefill decode)
    add_executable(example_${name} ../examples/${name}.c)
    target_link_libraries(example_${name} PRIVATE kvlift::kvlift)
endforeach()
add_check(handover bash "${PROJECT_SOURCE_DIR}/handover.sh" $<TARGET_FILE:example_prefill> $<TARGET_FILE:example_decode>)

if(DEFINED ENV{KVLIFT_FIRST_PROGRAM})
    add_executable(first_program "$ENV{KVLIFT_FIRST_PROGRAM}")
    set_target_properties(first_program PROPERTIES C_EXTENSIONS OFF)
    target_link_libraries(first_program PRIVATE kvlift::kvlift)
    add_check(first_program first_program)
else()
    add_check(first_program sh -c "echo 'skipped: KVLIFT_FIRST_PROGRAM is not set' && exit 77")
endif()

add_library(cpp_api_object OBJECT cpp_api.cpp)
target_link_libraries(cpp_api_object PUBLIC support)
add_executable(cpp_api)
target_link_libraries(cpp_api PRIVATE cpp_api_object)
add_check(cpp_api cpp_api)
add_check(cpp_api.peers cpp_api peers)
# Every exported function is reached through kvlift.hpp, and none is left out.
add_check(cpp_api.complete bash -c
    [[diff <(nm -Dj --defined-only "$1" | sort) <(nm -uj "$2" | grep ^kvlift_ | sort) && test -s "$2"]]
    -- $<TARGET_FILE:kvlift::kvlift> $<TARGET_OBJECTS:cpp_api_object>)

find_package(CUDAToolkit QUIET)
foreach(standard 17 20)
    add_library(cpp_header_${standard} OBJECT cpp_header.cpp)
    set_target_properties(cpp_header_${standard} PROPERTIES CXX_STANDARD ${standard} CXX_EXTENSIONS OFF)
    target_link_libraries(cpp_header_${standard} PRIVATE kvlift::kvlift)
    target_compile_options(cpp_header_${standard} PRIVATE -Wpedantic -Wshadow -Wconversion)
endforeach()
if(CUDAToolkit_FOUND)
    target_compile_definitions(cpp_header_20 PRIVATE WITH_CUDA_RUNTIME)
    target_include_directories(cpp_header_20 SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

    add_executable(example_layerwise ../examples/layerwise.cpp)
    target_link_libraries(example_layerwise PRIVATE kvlift::kvlift CUDA::cudart)
    add_check(example_layerwise example_layerwise)
endif()

add_subdirectory(../examples/transfer_manager transfer_manager)

add_library(misuse_support STATIC support/calls.c support/caps.c)
target_link_libraries(misuse_support PUBLIC support)
foreach(name nulls struct_sizes callbacks limits)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE misuse_support)
    add_check(${name} ${name})
    add_check(${name}.peers ${name} peers)
endforeach()
add_check(nulls.complete bash "${PROJECT_SOURCE_DIR}/calls.sh" $<TARGET_FILE:nulls> "${include_dir}/kvlift.h")
add_check(limits.command bash "${PROJECT_SOURCE_DIR}/command_limits.sh" "${include_dir}/../bin/kvlift")

add_executable(exhaustion exhaustion.c)
target_link_libraries(exhaustion PRIVATE misuse_support)
foreach(resource memory descriptors threads)
    add_check(exhaustion.${resource} exhaustion ${resource})
    add_check(exhaustion.${resource}.peers exhaustion ${resource} peers)
endforeach()

add_executable(exiting exiting.c)
target_link_libraries(exiting PRIVATE kvlift::kvlift)
add_executable(exiting_loaded exiting.c)
target_compile_definitions(exiting_loaded PRIVATE LOADED)
target_include_directories(exiting_loaded PRIVATE "${include_dir}")
target_link_libraries(exiting_loaded PRIVATE ${CMAKE_DL_LIBS})
set(exits bash "${PROJECT_SOURCE_DIR}/exits.sh" $<TARGET_FILE:exiting> $<TARGET_FILE:exiting_loaded>
    $<TARGET_FILE:kvlift::kvlift>)
foreach(route memory file)
    add_check(exits.${route} ${exits} ${route} return atexit drain dlclose)
    add_check(gpu.exits.${route} ${exits} gpu.${route} return atexit drain dlclose)
endforeach()
add_check(exits.peer ${exits} peer return)
add_check(exits.peer.release ${exits} peer atexit drain dlclose)
add_check(gpu.exits.peer ${exits} gpu.peer return atexit drain dlclose)
# NIXL logs a message that it could not send to an agent that has just closed.
set_tests_properties(exits.peer.release gpu.exits.peer PROPERTIES ENVIRONMENT NIXL_LOG_LEVEL=FATAL)

add_executable(unbounded unbounded.c)
target_link_libraries(unbounded PRIVATE misuse_support)
foreach(input json notifications pools)
    add_check(unbounded.${input} unbounded ${input})
endforeach()
