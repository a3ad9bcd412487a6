# The compiler, libraries and compiler cache that tools/toolchain.py installs.
get_filename_component(default_prefix "${CMAKE_CURRENT_LIST_DIR}/../.toolchain/prefix" ABSOLUTE)
set(BITWRIGHT_PREFIX "${default_prefix}" CACHE PATH "Where tools/toolchain.py has put the compiler and libraries")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES BITWRIGHT_PREFIX BITWRIGHT_FUZZ BITWRIGHT_ARM)

set(BITWRIGHT_LIBRARIES "${BITWRIGHT_PREFIX}")
set(BITWRIGHT_TOOLS "${BITWRIGHT_PREFIX}/bin/x86_64-conda-linux-gnu-")
if(BITWRIGHT_ARM)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR aarch64)
  get_filename_component(BITWRIGHT_LIBRARIES "${BITWRIGHT_PREFIX}/../arm" ABSOLUTE)
  set(BITWRIGHT_TOOLS "${BITWRIGHT_LIBRARIES}/host/bin/aarch64-conda-linux-gnu-")
  set(BITWRIGHT_EMULATOR "${BITWRIGHT_LIBRARIES}/host/bin/qemu-execve-aarch64" -L "${BITWRIGHT_LIBRARIES}/debian")
  set(CLI11_DIR "${BITWRIGHT_PREFIX}/share/cmake/CLI11")
  set(GTest_DIR "${BITWRIGHT_LIBRARIES}/debian/usr/lib/aarch64-linux-gnu/cmake/GTest")
  # Debian's libraries need a newer glibc than the one that is linked against.
  set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)
  # GCC would note each argument that its releases before 10 passed otherwise.
  set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)
endif()
set(CMAKE_C_COMPILER "${BITWRIGHT_TOOLS}gcc")
set(CMAKE_CXX_COMPILER "${BITWRIGHT_TOOLS}g++")
if(BITWRIGHT_FUZZ)
  # libFuzzer needs Clang, which here uses GCC's library.
  file(GLOB gcc_folder "${BITWRIGHT_PREFIX}/lib/gcc/*/*")
  foreach(language C CXX)
    set(CMAKE_${language}_COMPILER "${BITWRIGHT_PREFIX}/../clang/bin/clang++" --no-default-config "--gcc-install-dir=${gcc_folder}")
  endforeach()
  list(INSERT CMAKE_C_COMPILER 1 --driver-mode=gcc)
  set(CMAKE_SYSROOT "${BITWRIGHT_PREFIX}/x86_64-conda-linux-gnu/sysroot")
endif()
list(APPEND CMAKE_PREFIX_PATH "${BITWRIGHT_LIBRARIES}")
set(CMAKE_BUILD_RPATH "${BITWRIGHT_LIBRARIES}/lib")
# With paths made relative, a wheel or another clone reuses this checkout's objects.
get_filename_component(checkout "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
set(CMAKE_CXX_COMPILER_LAUNCHER
    "${BITWRIGHT_PREFIX}/bin/ccache" compiler_check=content "base_dir=${checkout}" ignore_options=-Werror
    sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
