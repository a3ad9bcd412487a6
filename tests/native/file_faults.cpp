// Preloaded, it spoils the FAULT_AT-th call that writes or renames a file. FAULT is "kill"; "stop", after which
// the call goes on; or else the disk is full.
#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <tuple>

namespace {

bool fails() {
  static std::atomic<long> calls = 0;
  const char* kind = std::getenv("FAULT");
  const char* position = std::getenv("FAULT_AT");
  if (!kind || !position || ++calls != std::stol(position)) return false;
  if (std::string(kind) == "kill") std::ignore = std::raise(SIGKILL);
  if (std::string(kind) == "stop") return std::raise(SIGSTOP) != 0;
  errno = ENOSPC;
  return true;
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" std::size_t fwrite(const void* data, std::size_t size, std::size_t count, FILE* file) {
  if (file != stdout && file != stderr && fails()) return 0;
  return next<std::size_t(const void*, std::size_t, std::size_t, FILE*)>("fwrite")(data, size, count, file);
}

extern "C" int rename(const char* from, const char* to) noexcept {
  return fails() ? -1 : next<int(const char*, const char*)>("rename")(from, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
