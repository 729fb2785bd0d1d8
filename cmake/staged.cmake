# CPack runs this on the staged files, just before it packs them.

# Folders are made with the builder's umask, which must not reach the packages.
execute_process(COMMAND chmod -R u=rwX,go=rX "${CPACK_TEMPORARY_DIRECTORY}" COMMAND_ERROR_IS_FATAL ANY)

# Debian looks for a package's licence under the name "copyright".
if(CPACK_GENERATOR STREQUAL "DEB")
    file(GLOB_RECURSE licence "${CPACK_TEMPORARY_DIRECTORY}/LICENSE")
    get_filename_component(folder "${licence}" DIRECTORY)
    file(RENAME "${licence}" "${folder}/copyright")
endif()
