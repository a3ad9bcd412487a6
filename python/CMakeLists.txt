# Debian's Python, for one, comes without its headers.
execute_process(
  COMMAND "${Python_EXECUTABLE}" tools/toolchain.py python-headers .toolchain/python
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  OUTPUT_VARIABLE Python_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(BITWRIGHT_ARM)
  file(GLOB Python_INCLUDE_DIR "${BITWRIGHT_LIBRARIES}/include/python3.*")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                        OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${binding_sources})
join_folders(_core ${binding_sources})
target_link_libraries(_core PRIVATE bitwright_options)

# The stubs come from importing the module, which takes a Python of its own kind.
set(interpreter "${Python_EXECUTABLE}")
if(BITWRIGHT_ARM)
  set(interpreter ${CMAKE_COMMAND} -E env "PYTHONPATH=${nanobind_ROOT}/../.." ${BITWRIGHT_EMULATOR}
                  "${BITWRIGHT_LIBRARIES}/bin/python")
endif()
add_custom_command(
  TARGET _core POST_BUILD
  COMMAND ${interpreter} "${PROJECT_SOURCE_DIR}/tools/stubs.py" $<TARGET_FILE:_core>
  BYPRODUCTS _core.pyi _keywords.pyi
  VERBATIM)
