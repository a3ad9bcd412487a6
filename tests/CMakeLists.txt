add_library(file_readers OBJECT fuzz/readers.cpp)
target_link_libraries(file_readers PUBLIC bitwright PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(file_readers PUBLIC "BITWRIGHT_STORED=\"${CMAKE_CURRENT_SOURCE_DIR}/stored\"")

if(BITWRIGHT_FUZZ)
  add_executable(bitwright_fuzz fuzz/main.cpp)
  target_link_options(bitwright_fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(bitwright_fuzz OBJECT fuzz/main.cpp) # So that it is still compiled and linted.
endif()
target_link_libraries(bitwright_fuzz PRIVATE file_readers)

find_package(GTest CONFIG REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(bitwright_tests ${test_sources})
join_folders(bitwright_tests ${test_sources})
target_link_libraries(bitwright_tests PRIVATE file_readers hwy::hwy GTest::gmock GTest::gtest_main)
target_precompile_headers(bitwright_tests PRIVATE ${STANDARD_HEADERS} <gmock/gmock.h>)
target_compile_options(bitwright_tests PRIVATE -O0)
add_test(NAME bitwright_tests COMMAND bitwright_tests --gtest_brief=1)

# The end-to-end tests load these.
add_library(custom_operator MODULE native/custom_operator.cpp)
target_include_directories(custom_operator SYSTEM PRIVATE "${ONNXRUNTIME_HEADERS}")
target_link_options(custom_operator PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
add_library(file_faults MODULE native/file_faults.cpp)
target_link_libraries(file_faults PRIVATE ${CMAKE_DL_LIBS})
if(NOT BITWRIGHT_ARM)
  add_library(hide_vnni MODULE native/hide_vnni.cpp)
  target_link_libraries(hide_vnni PRIVATE ${CMAKE_DL_LIBS})
  # Our own library asks the processor as it loads.
  target_link_options(hide_vnni PRIVATE LINKER:-z,initfirst)
endif()
