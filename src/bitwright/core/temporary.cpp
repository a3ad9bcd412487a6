#include "bitwright/core/temporary.h"

#include <fcntl.h>
#include <re2/re2.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>
#include <random>
#include <set>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

struct Temporaries {
  std::mutex mutex;
  std::set<Path> paths;
  bool committed = false;
};

Temporaries& temporaries() {
  static Temporaries all;
  return all;
}

/// Whether `path` still names the open file. Another job may remove it between its creation and its locking.
bool is_still_there(int descriptor, const Path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor, &opened) == 0 && lstat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

bool wait_for_lock(int descriptor) {
  while (flock(descriptor, LOCK_EX) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

/// `create` makes a path and returns its descriptor, or a negative number.
std::unique_ptr<Temporary> create_temporary(const Path& folder, const std::function<int(const char*)>& create) {
  const std::scoped_lock lock(temporaries().mutex);
  while (true) {
    const Path path = folder / fmt::format(".bitwright-{:08x}.tmp", std::random_device{}());
    const int descriptor = create(path.c_str());
    if (descriptor < 0) return nullptr;
    if (!wait_for_lock(descriptor) || is_still_there(descriptor, path)) {
      temporaries().paths.insert(path);
      return std::make_unique<Temporary>(path, descriptor);
    }
    close(descriptor);
  }
}

}  // namespace

std::string system_message() { return std::generic_category().message(errno); }

Temporary::Temporary(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

Temporary::~Temporary() {
  const std::scoped_lock lock(temporaries().mutex);
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
  temporaries().paths.erase(path_);
  // A child that was forked meanwhile would keep the lock.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

std::unique_ptr<Temporary> Temporary::file_in(const Path& folder, mode_t mode) {
  return create_temporary(folder,
                          [&](const char* path) { return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode); });
}

std::unique_ptr<Temporary> Temporary::folder_in(const Path& folder) {
  return create_temporary(folder, [](const char* path) {
    while (mkdir(path, S_IRWXU) == 0) {
      if (const int descriptor = open(path, O_RDONLY | O_CLOEXEC); descriptor >= 0 || errno != ENOENT)
        return descriptor;
    }
    return -1;
  });
}

std::unique_ptr<Temporary> Temporary::lock_of(const Path& folder) {
  const Path path = folder / ".bitwright.lock";
  while (true) {
    int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    // Another user's job may have made it.
    if (descriptor < 0) descriptor = open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0) return nullptr;
    if (!wait_for_lock(descriptor) || is_still_there(descriptor, path)) {
      const std::scoped_lock lock(temporaries().mutex);
      temporaries().paths.insert(path);
      return std::make_unique<Temporary>(path, descriptor);
    }
    close(descriptor);
  }
}

void remove_abandoned(const Path& folder) {
  static const RE2 temporary(R"(\.bitwright-[0-9a-f]{8}\.tmp)");
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder, ignored); entry != end(entry); entry.increment(ignored)) {
    if (!RE2::FullMatch(entry->path().filename().native(), temporary)) continue;
    const int descriptor = open(entry->path().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (flock(descriptor, LOCK_SH | LOCK_NB) == 0) std::filesystem::remove_all(entry->path(), ignored);
    close(descriptor);
  }
}

void without_interrupts(bool are_results, const std::function<void()>& commit) {
  const std::scoped_lock lock(temporaries().mutex);
  temporaries().committed |= are_results;
  commit();
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const Path parent = std::filesystem::temp_directory_path(error);
  static std::once_flag swept;
  if (!error) std::call_once(swept, remove_abandoned, parent);
  if (!error) folder_ = Temporary::folder_in(parent);
  if (!folder_)
    fail("cannot make a temporary folder: {}; set TMPDIR to a writable one with room",
         error ? error.message() : system_message());
}

TemporaryFolder::~TemporaryFolder() = default;

const Path& TemporaryFolder::path() const { return folder_->path(); }

void refuse_full_temporary_folder(std::string_view what) {
  std::error_code ignored;
  fail("cannot write {} to '{}'; free some space there, or set TMPDIR to another folder", what,
       std::filesystem::temp_directory_path(ignored).string());
}

bool abandon_temporary_files() {
  std::unique_lock lock(temporaries().mutex);
  if (temporaries().committed) return false;
  std::error_code ignored;
  for (const Path& path : temporaries().paths) std::filesystem::remove_all(path, ignored);
  lock.release();  // The mutex stays locked until the process ends.
  return true;
}

}  // namespace bitwright
