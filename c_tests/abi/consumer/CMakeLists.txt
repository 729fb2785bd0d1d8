# A project that uses kvlift as an outsider would. scripts/test-packages copies it and builds it each way.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C CXX)

if(way STREQUAL "find_package")
    find_package(kvlift 999 QUIET)
    if(kvlift_FOUND)
        message(FATAL_ERROR "kvlift ${kvlift_VERSION} passed for 999")
    endif()
    find_package(kvlift 0.1 REQUIRED)
elseif(way STREQUAL "FetchContent")
    include(FetchContent)
    FetchContent_Declare(kvlift GIT_REPOSITORY "${url}" GIT_TAG main)
    FetchContent_MakeAvailable(kvlift)
elseif(way STREQUAL "add_subdirectory")
    set(KVLIFT_INSTALL ON)
    add_subdirectory("${folder}" kvlift)
else()
    message(FATAL_ERROR "way is \"${way}\", but must be find_package, FetchContent or add_subdirectory")
endif()

# This project sets none of these, so any value came from kvlift.
foreach(name CMAKE_BUILD_TYPE CMAKE_PROJECT_VERSION CMAKE_PROJECT_DESCRIPTION CPACK_PACKAGE_CONTACT)
    if(NOT "${${name}}" STREQUAL "")
        message(FATAL_ERROR "kvlift set its parent's ${name} to \"${${name}}\"")
    endif()
endforeach()
if(EXISTS "${PROJECT_BINARY_DIR}/CPackConfig.cmake")
    message(FATAL_ERROR "kvlift took over its parent's CPack")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
# As system headers, kvlift's would be excused from warnings.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Werror)

# These stay out of `all`, which then shows what kvlift itself puts there.
add_executable(in_c EXCLUDE_FROM_ALL "${c_program}")
add_executable(in_cpp EXCLUDE_FROM_ALL transfer.cpp)
target_link_libraries(in_c PRIVATE kvlift::kvlift)
target_link_libraries(in_cpp PRIVATE kvlift::kvlift)
