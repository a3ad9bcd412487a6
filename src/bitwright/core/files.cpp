#include "bitwright/core/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"
#include "bitwright/core/temporary.h"

namespace bitwright {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// About this much of the mapped files stays resident.
constexpr std::size_t read_window = std::size_t{128} << 20;

constexpr std::size_t least_large_mapping = std::size_t{1} << 20;

struct LargeMappings {
  std::mutex mutex;
  std::map<void*, std::size_t> sizes;
  std::atomic<std::size_t> bytes_read = 0;
};

LargeMappings& large_mappings() {
  // Never destroyed: a mapping may outlive the statics.
  static auto* const all = new LargeMappings;
  return *all;
}

}  // namespace

bool is_stream(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

Bytes map_file(const Path& path) {
  if (is_stream(path)) fail("'{}' is not a regular file; save it to disk first", path.string());
  const File file(std::fopen(path.c_str(), "rbe"), &std::fclose);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) {
    fail("cannot read '{}': {}; check the path", path.string(), system_message());
  }
  if (S_ISDIR(status.st_mode)) fail("'{}' is a folder; name a file", path.string());
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED) fail("cannot read '{}': {}", path.string(), system_message());
  const auto unmap = [size](void* start) {
    const std::scoped_lock lock(large_mappings().mutex);
    large_mappings().sizes.erase(start);
    munmap(start, size);
  };
  if (size > least_large_mapping) {
    const std::scoped_lock lock(large_mappings().mutex);
    large_mappings().sizes[address] = size;
  }
  return {std::shared_ptr<void>(address, unmap), {static_cast<const char*>(address), size}};
}

void note_read(std::string_view bytes) {
  constexpr std::size_t least_counted = 1 << 16;
  // A loop may ask for the same few tensors at every element.
  thread_local std::array<const char*, 8> recent{};
  if (bytes.size() < least_counted || std::ranges::find(recent, bytes.data()) != recent.end()) return;
  std::ranges::rotate(recent, recent.begin() + 1);
  recent.back() = bytes.data();
  LargeMappings& mappings = large_mappings();
  if (mappings.bytes_read.fetch_add(bytes.size()) + bytes.size() < read_window) return;
  const std::scoped_lock lock(mappings.mutex);
  mappings.bytes_read = 0;
  for (const auto& [start, size] : mappings.sizes) drop_pages(start, size);
}

std::shared_ptr<void> keep_dropping_pages() {
  LargeMappings& mappings = large_mappings();
  const std::scoped_lock outer(mappings.mutex);
  std::size_t bytes = 0;
  for (const auto& [start, size] : mappings.sizes) bytes += size;
  if (bytes < 2 * read_window) return nullptr;
  return std::make_shared<std::jthread>([&mappings](const std::stop_token& stop) {
    std::condition_variable_any never;
    std::unique_lock lock(mappings.mutex);
    while (!stop.stop_requested()) {
      never.wait_for(lock, stop, std::chrono::milliseconds(10), [] { return false; });
      for (const auto& [start, size] : mappings.sizes) drop_pages(start, size);
    }
  });
}

FileStamp FileStamp::of(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return {status.st_ino, status.st_size, modified_nanoseconds(status)};
}

}  // namespace bitwright
