#include "bitwright/core/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <system_error>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

struct Temporaries {
  std::mutex mutex;
  std::set<Path> paths;
  bool committed = false;
};

Temporaries& temporaries() {
  static Temporaries all;
  return all;
}

/// About this much of the mapped files stays resident.
constexpr std::size_t read_window = std::size_t{128} << 20;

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

void remove_temporary(const Path& path) {
  const std::scoped_lock lock(temporaries().mutex);
  std::error_code ignored;
  if (temporaries().paths.erase(path) != 0) fs::remove_all(path, ignored);
}

std::string system_message() { return std::generic_category().message(errno); }

/// Where a write to `path` lands, with links followed.
Path destination(const Path& path) {
  std::error_code error;
  Path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail("cannot write '{}': {}; choose another path", path.string(), error.message());
  return resolved;
}

/// A device or a pipe, such as /dev/null, which a rename would destroy.
bool is_stream(const Path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

}  // namespace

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
  if (size > read_window) {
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
  for (const auto& [start, size] : mappings.sizes) madvise(start, size, MADV_DONTNEED);
}

FileStamp FileStamp::of(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return {status.st_ino, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void check_outputs(const std::vector<Path>& outputs, const std::vector<Path>& inputs) {
  std::set<Path> seen;
  for (const Path& output : outputs) {
    if (is_stream(output)) continue;
    const std::string name = output.string();
    const Path target = destination(output);
    std::error_code error;
    if (!output.has_filename() || fs::is_directory(target, error))
      fail("the output '{}' is a folder; name a file", name);
    if (!fs::is_directory(target.parent_path(), error)) {
      fail("cannot write '{}': the folder '{}' does not exist; create it first", name, output.parent_path().string());
    }
    if (access(target.parent_path().c_str(), W_OK) != 0) {
      fail("cannot write '{}': {}; choose another folder", name, system_message());
    }
    if (!seen.insert(target).second) fail("'{}' is named for two outputs; give each its own path", name);
    if (!fs::exists(target, error)) continue;
    for (const Path& input : inputs) {
      if (fs::equivalent(target, input, error)) {
        fail("the output '{}' would replace the input '{}'; choose another output path", name, input.string());
      }
    }
  }
}

StagedFiles::~StagedFiles() {
  for (const auto& [temporary, final] : temporary_and_final_) remove_temporary(temporary);
}

void StagedFiles::add(const Path& path, const std::vector<std::string_view>& parts) {
  check_outputs({path});
  File file(nullptr, &std::fclose);
  if (is_stream(path)) {
    file.reset(std::fopen(path.c_str(), "wbe"));
  } else {
    const Path final = destination(path);
    const Path temporary = final.parent_path() / fmt::format(".bitwright-{:08x}.tmp", std::random_device{}());
    const std::scoped_lock lock(temporaries().mutex);
    file.reset(std::fopen(temporary.c_str(), "wbxe"));
    if (file) {
      temporaries().paths.insert(temporary);
      temporary_and_final_.emplace_back(temporary, final);
    }
  }
  bool written = file != nullptr;
  for (const auto part : parts) {
    note_read(part);
    written = written && (part.empty() || std::fwrite(part.data(), part.size(), 1, file.get()) == 1);
  }
  if (!written || std::fclose(file.release()) != 0) {
    fail("cannot write '{}': {}; free some space or choose another path", path.string(), system_message());
  }
}

void StagedFiles::commit(bool are_results) {
  const std::scoped_lock lock(temporaries().mutex);
  for (const auto& [temporary, final] : temporary_and_final_) {
    if (std::rename(temporary.c_str(), final.c_str()) != 0) {
      fail("cannot write '{}': {}; choose another path", final.string(), system_message());
    }
    temporaries().paths.erase(temporary);
    temporaries().committed |= are_results;
  }
  std::error_code ignored;
  for (const Path& path : passing_) fs::remove(path, ignored);
}

void write_file(const Path& path, std::string_view content) {
  StagedFiles files;
  files.add(path, {content});
  files.commit();
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::string name = (fs::temp_directory_path(error) / "bitwright-XXXXXX").string();
  const std::scoped_lock lock(temporaries().mutex);
  if (error || mkdtemp(name.data()) == nullptr) {
    fail("cannot make a temporary folder: {}; set TMPDIR to a writable one",
         error ? error.message() : system_message());
  }
  path_ = name;
  temporaries().paths.insert(path_);
}

TemporaryFolder::~TemporaryFolder() { remove_temporary(path_); }

bool abandon_temporary_files() {
  std::unique_lock lock(temporaries().mutex);
  if (temporaries().committed) return false;
  std::error_code ignored;
  for (const Path& path : temporaries().paths) fs::remove_all(path, ignored);
  lock.release();  // Stays locked until the process ends.
  return true;
}

}  // namespace bitwright
