/// Temporary files and folders, which go when their job ends, however it ends.
#pragma once

#include <sys/types.h>

#include <functional>

#include "bitwright/core/files.h"

namespace bitwright {

/// Its job holds a lock on it, so a later job can tell it from what a kill has left.
class Temporary {
 public:
  /// A new file in `folder`, with these permissions less the umask. Null if that fails, and `errno` says why.
  static std::unique_ptr<Temporary> file_in(const Path& folder, mode_t mode);
  /// The same for a private folder.
  static std::unique_ptr<Temporary> folder_in(const Path& folder);
  /// Waits until no other job commits files to `folder`. Null where the file system has no locks.
  static std::unique_ptr<Temporary> lock_of(const Path& folder);

  Temporary(Path path, int descriptor);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

 private:
  Path path_;
  int descriptor_;
};

/// Removes the temporary files and folders in `folder` whose jobs are gone.
void remove_abandoned(const Path& folder);

/// Runs `commit`, which no interrupt can come between. After results are committed, an interrupt is ignored.
void without_interrupts(bool are_results, const std::function<void()>& commit);

/// What `errno` says.
std::string system_message();

}  // namespace bitwright
