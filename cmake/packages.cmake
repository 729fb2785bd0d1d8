# What `cpack` builds: an archive that can be unpacked anywhere, and a Debian package for /usr.
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_VERSION ${kvlift_version})
set(CPACK_PACKAGE_VENDOR "The kvlift project")
set(CPACK_PACKAGE_CONTACT "The kvlift project" CACHE STRING "The Debian package's Maintainer field")
set(CPACK_PACKAGE_FILE_NAME "kvlift-${kvlift_version}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/staged.cmake")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The shared library, its C and C++ headers, its CMake and pkg-config files,
and the kvlift command. The NVIDIA driver and NIXL are optional, and are
loaded at run time.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Lets dpkg-shlibdeps name kvlift as a dependency of the packages that link to it.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${CMAKE_CURRENT_LIST_DIR}/triggers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# CPack always adds a package_source target, which would otherwise take in gigabytes of build output.
set(CPACK_SOURCE_GENERATOR TGZ)
string(REGEX REPLACE "[][\\.*+?^$()|]" "\\\\\\0" kvlift_source_pattern "${PROJECT_SOURCE_DIR}")
set(CPACK_SOURCE_IGNORE_FILES "^${kvlift_source_pattern}/(\\.git|\\.tools|\\.[a-z]+_cache|build|target)(/|$)")

include(CPack)
