cmake_minimum_required(VERSION 3.20)

file(STRINGS Cargo.toml kvlift_version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" kvlift_version "${kvlift_version}")
project(kvlift VERSION ${kvlift_version} LANGUAGES C
    DESCRIPTION "Moves LLM KV-cache blocks between GPUs, host memory, disk and other machines")

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(KVLIFT_CARGO cargo HINTS ENV CARGO_HOME "$ENV{HOME}/.cargo" PATH_SUFFIXES bin)
if(NOT KVLIFT_CARGO)
    message(FATAL_ERROR "Building kvlift needs Rust's cargo: put it on PATH or set KVLIFT_CARGO")
endif()
set(KVLIFT_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")

option(KVLIFT_NIXL "Build the NIXL routes and peers, which takes g++ and libclang" ON)
if(NOT KVLIFT_NIXL)
    set(kvlift_features --no-default-features)
endif()

set(kvlift_soname libkvlift.so.${PROJECT_VERSION_MAJOR})
set(kvlift_library "${PROJECT_BINARY_DIR}/lib/${kvlift_soname}")
set(kvlift_command "${PROJECT_BINARY_DIR}/bin/kvlift")

# Cargo knows best what is out of date, so it runs on every build.
add_custom_target(kvlift_build ALL
    COMMAND "${KVLIFT_CARGO}" build --release --locked ${kvlift_features}
        --target-dir "${KVLIFT_CARGO_TARGET_DIR}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${PROJECT_BINARY_DIR}/lib" "${PROJECT_BINARY_DIR}/bin"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different
        "${KVLIFT_CARGO_TARGET_DIR}/release/libkvlift.so" "${kvlift_library}"
    COMMAND "${CMAKE_COMMAND}" -E create_symlink ${kvlift_soname} "${PROJECT_BINARY_DIR}/lib/libkvlift.so"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different
        "${KVLIFT_CARGO_TARGET_DIR}/release/kvlift" "${kvlift_command}"
    BYPRODUCTS "${kvlift_library}" "${kvlift_command}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    USES_TERMINAL VERBATIM)

add_library(kvlift::kvlift SHARED IMPORTED GLOBAL)
set_target_properties(kvlift::kvlift PROPERTIES
    IMPORTED_LOCATION "${kvlift_library}"
    IMPORTED_SONAME ${kvlift_soname}
    INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
add_dependencies(kvlift::kvlift kvlift_build)

# Both package files find everything relative to themselves, so an installed prefix can be moved.
set(kvlift_config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/kvlift")
configure_package_config_file(cmake/kvliftConfig.cmake.in "${PROJECT_BINARY_DIR}/package/kvliftConfig.cmake"
    INSTALL_DESTINATION "${kvlift_config_dir}"
    PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR
    NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file("${PROJECT_BINARY_DIR}/package/kvliftConfigVersion.cmake"
    COMPATIBILITY SameMinorVersion)
file(RELATIVE_PATH kvlift_pc_to_include
    "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/kvlift.pc.in package/kvlift.pc @ONLY)

install(PROGRAMS "${kvlift_library}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${PROJECT_BINARY_DIR}/lib/libkvlift.so" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(PROGRAMS "${kvlift_command}" DESTINATION "${CMAKE_INSTALL_BINDIR}")
install(FILES include/kvlift.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES
    "${PROJECT_BINARY_DIR}/package/kvliftConfig.cmake"
    "${PROJECT_BINARY_DIR}/package/kvliftConfigVersion.cmake"
    DESTINATION "${kvlift_config_dir}")
install(FILES "${PROJECT_BINARY_DIR}/package/kvlift.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/kvlift")
