find_package(benchmark CONFIG REQUIRED)
add_executable(bitwright_kernels kernels.cpp)
target_link_libraries(bitwright_kernels PRIVATE bitwright hwy::hwy benchmark::benchmark)
