cmake_minimum_required(VERSION 3.28)

if(SKBUILD)
  # pip builds from a bare checkout, which must first get its compiler and libraries.
  execute_process(COMMAND "${Python_EXECUTABLE}" tools/toolchain.py prefix .toolchain/prefix
                  WORKING_DIRECTORY "${CMAKE_CURRENT_LIST_DIR}" COMMAND_ERROR_IS_FATAL ANY)
  set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_LIST_DIR}/cmake/toolchain.cmake")
endif()

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(bitwright VERSION ${version} LANGUAGES CXX)

option(BITWRIGHT_TESTS "Build the C++ tests" OFF)
option(BITWRIGHT_PYTHON "Build the Python package's native module" OFF)
set(BITWRIGHT_RUNTIME_FOLDER "" CACHE PATH "Where to look for ONNX Runtime's library when the user names none")
if(NOT BITWRIGHT_RUNTIME_FOLDER AND NOT SKBUILD)
  file(GLOB BITWRIGHT_RUNTIME_FOLDER "${PROJECT_SOURCE_DIR}/.toolchain/venv/lib/python*/site-packages/onnxruntime/capi")
  file(GLOB BITWRIGHT_INTERPRETER "${PROJECT_SOURCE_DIR}/.toolchain/venv/bin/python")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# Fused multiply-adds would make scales, and so the written model, depend on the CPU that the program was built for.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
add_link_options(LINKER:--as-needed "LINKER:-rpath-link,${BITWRIGHT_LIBRARIES}/lib")

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
foreach(package ONNX hwy fmt nlohmann_json yaml-cpp re2 CLI11)
  find_package(${package} CONFIG REQUIRED)
endforeach()
# These have no CMake package, or one that wants their command-line tools or names the wrong include folder.
foreach(library zip GraphicsMagick sndfile soxr utf8proc)
  find_library(${library}_LIBRARY ${library} REQUIRED)
  list(APPEND plain_libraries "${${library}_LIBRARY}")
endforeach()
find_path(MAGICK_HEADERS magick/api.h PATH_SUFFIXES GraphicsMagick REQUIRED)
find_path(ONNXRUNTIME_HEADERS onnxruntime_c_api.h PATH_SUFFIXES onnxruntime/core/session onnxruntime REQUIRED)

function(embed_folder target function folder)
  file(GLOB files LIST_DIRECTORIES false CONFIGURE_DEPENDS "${folder}/*")
  set(source "${PROJECT_BINARY_DIR}/embedded/${function}.cpp")
  add_custom_command(
    OUTPUT "${source}"
    COMMAND ${CMAKE_COMMAND} "-DFOLDER=${folder}" -DFUNCTION=${function} "-DOUTPUT=${source}" -P
            "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
    DEPENDS ${files} "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
    VERBATIM)
  target_sources(${target} PRIVATE "${source}")
endfunction()

# The sources of a folder are compiled, and linted, as one file: they share most of their headers and templates.
function(join_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    get_filename_component(folder "${source}" DIRECTORY)
    # The back ends and the strategies are small, so they join the folder above them.
    string(REGEX REPLACE "(/bitwright/(backend|search))/[^/]+$" "\\1" folder "${folder}")
    get_filename_component(group "${folder}" NAME)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

set(STANDARD_HEADERS <algorithm> <filesystem> <functional> <map> <memory> <mutex> <optional> <set> <span> <string>
                     <unordered_map> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
# These folders hold no arithmetic, and compile much sooner with less optimization.
set(cold_sources ${library_sources})
list(FILTER cold_sources INCLUDE REGEX "/src/bitwright/(backend|diagnose|jobs|onnx|report|rewrite|runtime|search|stages|tflite)/")
list(REMOVE_ITEM library_sources ${cold_sources})
add_library(bitwright_cold OBJECT ${cold_sources})
join_folders(bitwright_cold ${cold_sources})
target_compile_options(bitwright_cold PRIVATE $<$<CONFIG:Release>:-O1>)
add_library(bitwright SHARED ${library_sources} $<TARGET_OBJECTS:bitwright_cold>)
join_folders(bitwright ${library_sources})
# Highway includes the first two again for each instruction set, and the third's headers define common words as macros.
set_source_files_properties(src/bitwright/core/kernels.cpp src/bitwright/core/block_search.cpp
                            src/bitwright/data/picture_file.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Only our own symbols are exported, so that no other copy of a library that we use can be confused with ours.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: *9bitwright*; local: *; };")
target_link_options(bitwright PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
add_library(bitwright::bitwright ALIAS bitwright)
embed_folder(bitwright builtin_target_files "${PROJECT_SOURCE_DIR}/targets")
embed_folder(bitwright demo_files "${PROJECT_SOURCE_DIR}/examples/demo")
embed_folder(bitwright script_files "${PROJECT_SOURCE_DIR}/src/bitwright/data/scripts")
embed_folder(bitwright runner_files "${PROJECT_SOURCE_DIR}/python/bitwright/runners")
embed_folder(bitwright page_files "${PROJECT_SOURCE_DIR}/src/bitwright/report/page")
find_program(FLATC flatc REQUIRED HINTS "${BITWRIGHT_PREFIX}/bin" NO_CMAKE_PATH)
add_custom_command(
  OUTPUT generated/schema_generated.h
  COMMAND "${FLATC}" --cpp --scoped-enums --gen-object-api --no-warnings -o generated
          "${PROJECT_SOURCE_DIR}/src/bitwright/tflite/schema.fbs"
  DEPENDS src/bitwright/tflite/schema.fbs
  VERBATIM)
target_sources(bitwright_cold PRIVATE generated/schema_generated.h)
target_compile_features(bitwright PUBLIC cxx_std_20)
foreach(part bitwright bitwright_cold)
  target_compile_options(${part} PRIVATE -fno-semantic-interposition)
  target_include_directories(${part} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>" "$<INSTALL_INTERFACE:include>")
  target_include_directories(${part} SYSTEM PRIVATE "${ONNXRUNTIME_HEADERS}" "${MAGICK_HEADERS}"
                                                    "${PROJECT_BINARY_DIR}/generated")
  target_precompile_headers(${part} PRIVATE ${STANDARD_HEADERS} <deque> <ranges>)
  target_link_libraries(
    ${part}
    PUBLIC $<BUILD_INTERFACE:fmt::fmt> $<BUILD_INTERFACE:Threads::Threads>
    PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf hwy::hwy nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp
            re2::re2 ${plain_libraries} ${CMAKE_DL_LIBS})
endforeach()
# The float16 conversions come from the static libgcc, since the libgcc_s of older systems lacks them.
target_link_libraries(bitwright PRIVATE gcc)
set_source_files_properties(
  src/bitwright/core/build_info.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS
             "BITWRIGHT_VERSION=\"${PROJECT_VERSION}\";BITWRIGHT_RUNTIME_FOLDER=\"${BITWRIGHT_RUNTIME_FOLDER}\";BITWRIGHT_INTERPRETER=\"${BITWRIGHT_INTERPRETER}\""
)

# The command line and the Python module share the table of options.
file(GLOB option_sources CONFIGURE_DEPENDS options/*.cpp)
add_library(bitwright_options OBJECT ${option_sources})
join_folders(bitwright_options ${option_sources})
target_include_directories(bitwright_options PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
target_link_libraries(bitwright_options PUBLIC bitwright)
target_compile_options(bitwright_options PRIVATE -O0 -fvisibility=hidden)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(bitwright_cli ${cli_sources})
join_folders(bitwright_cli ${cli_sources})
set_target_properties(bitwright_cli PROPERTIES OUTPUT_NAME bitwright)
target_link_libraries(bitwright_cli PRIVATE bitwright_options CLI11::CLI11)
target_compile_options(bitwright_cli PRIVATE -O0) # Argument parsing: quick to compile matters, quick to run does not.

if(BITWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(NOT BITWRIGHT_ARM)
    add_subdirectory(bench)
    add_subdirectory(examples/cpp)
  endif()
endif()

if(BITWRIGHT_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)
