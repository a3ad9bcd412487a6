# Two components, each of which works with the checkout gone: "cpp" for a prefix, and "python" for the package's folder.
function(install_bundled component)
  install(TARGETS bitwright ${ARGN} LIBRARY DESTINATION lib COMPONENT ${component})
  install(TARGETS bitwright_cli RUNTIME DESTINATION bin COMPONENT ${component})
  install(CODE "execute_process(
    COMMAND \"${Python_EXECUTABLE}\" \"${PROJECT_SOURCE_DIR}/tools/bundle.py\" ${component} \"${BITWRIGHT_LIBRARIES}\"
            \"${BITWRIGHT_TOOLS}\" \"${BITWRIGHT_PREFIX}/bin/patchelf\"
            \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\"
    COMMAND_ERROR_IS_FATAL ANY)" COMPONENT ${component})
endfunction()

if(BITWRIGHT_PYTHON)
  install(TARGETS _core LIBRARY DESTINATION . COMPONENT python)
  install(FILES "${PROJECT_BINARY_DIR}/python/_core.pyi" "${PROJECT_BINARY_DIR}/python/_keywords.pyi" DESTINATION .
          COMPONENT python)
  install_bundled(python)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME cpp)
install_bundled(cpp EXPORT Bitwright)
install(FILES LICENSE DESTINATION share/licenses/bitwright)

# The public headers are those that bitwright.h reaches.
set(pending bitwright/bitwright.h)
while(pending)
  list(POP_FRONT pending header)
  if(NOT header IN_LIST public_headers)
    list(APPEND public_headers ${header})
    get_filename_component(folder ${header} DIRECTORY)
    install(FILES src/${header} DESTINATION include/${folder})
    file(STRINGS src/${header} includes REGEX "^#include \"bitwright/")
    list(TRANSFORM includes REPLACE ".*\"(.*)\"" "\\1")
    list(APPEND pending ${includes})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/${header})
  endif()
endwhile()

# A program and the library must share one C++ standard library, and an older compiler's lacks what ours needs.
target_link_libraries(bitwright INTERFACE "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/bitwright/libstdc++.so.6>")
include(CMakePackageConfigHelpers)
write_basic_package_version_file(BitwrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT Bitwright NAMESPACE bitwright:: FILE BitwrightConfig.cmake DESTINATION lib/cmake/Bitwright)
install(FILES "${PROJECT_BINARY_DIR}/BitwrightConfigVersion.cmake" DESTINATION lib/cmake/Bitwright)
