#include "bitwright/core/platform.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

namespace bitwright {

std::string cpu_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
    // An Arm has only a number.
    if (line.starts_with("CPU part")) return "Arm, part" + line.substr(line.find(':') + 1);
  }
  return "an unnamed CPU";
}

int usable_cores() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  return CPU_COUNT(&allowed);
}

std::int64_t resident_memory() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

void trim_heap() { malloc_trim(0); }

// NOLINTNEXTLINE(concurrency-mt-unsafe): It is called before any thread starts.
void share_heaps() { mallopt(M_ARENA_MAX, (usable_cores() + 1) / 2); }

void drop_pages(void* start, std::size_t size) { madvise(start, size, MADV_DONTNEED); }

std::int64_t modified_nanoseconds(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

void copy_access_list(const Path& from, int descriptor) {
  constexpr const char* attribute = "system.posix_acl_access";
  std::array<char, 4096> entries{};
  if (const ssize_t size = getxattr(from.c_str(), attribute, entries.data(), entries.size()); size > 0)
    fsetxattr(descriptor, attribute, entries.data(), size, 0);
}

bool open_private_pipe(int* ends) { return pipe2(ends, O_CLOEXEC) == 0; }

bool counts_before(const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; }

}  // namespace bitwright
