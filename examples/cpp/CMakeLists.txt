# A project of its own: cmake -S . -B build -DCMAKE_PREFIX_PATH=<where Bitwright is installed>
cmake_minimum_required(VERSION 3.20)
project(quantize_example LANGUAGES CXX)

if(NOT TARGET bitwright::bitwright)
  find_package(Bitwright 0.1 REQUIRED)
endif()

add_executable(quantize_example quantize.cpp)
target_link_libraries(quantize_example PRIVATE bitwright::bitwright)
