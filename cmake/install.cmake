# What a wheel, or a C++ user's prefix, gets. Either works with the checkout gone.
install(TARGETS bitwright EXPORT Bitwright LIBRARY DESTINATION lib)
install(TARGETS bitwright_cli RUNTIME DESTINATION bin)

if(SKBUILD)
  set(bundle_options "--own-libstdcxx")
else()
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
  install(FILES LICENSE DESTINATION share/licenses/bitwright)
endif()

install(CODE "execute_process(
  COMMAND \"${Python_EXECUTABLE}\" \"${PROJECT_SOURCE_DIR}/tools/bundle.py\" ${bundle_options} \"${BITWRIGHT_PREFIX}\"
          \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\"
  COMMAND_ERROR_IS_FATAL ANY)")
