/// Reading files, and writing them so that a failure or an interrupt leaves nothing behind.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "bitwright/core/tensor.h"

namespace bitwright {

using Path = std::filesystem::path;

/// Maps a whole file into memory. Throws `Error` naming it if it cannot be read.
Bytes map_file(const Path& path);

/// Tells whether a file has changed. All zero for one that is missing.
struct FileStamp {
  std::uint64_t inode = 0;
  std::int64_t size = 0;
  std::int64_t modified_ns = 0;

  static FileStamp of(const Path& path);
  bool operator==(const FileStamp&) const = default;
};

/// Whether it is a device or a pipe, such as /dev/null, which a rename would destroy.
bool is_stream(const Path& path);

/// Until the result is destroyed, this does what `note_read` does, for a library that reads large mapped files.
[[nodiscard]] std::shared_ptr<void> keep_dropping_pages();

/// Where a write to `path` lands, with links followed.
Path destination(const Path& path);

/// Throws `Error` unless each output can be created, and is neither one of `inputs` nor another output.
void check_outputs(const std::vector<Path>& outputs, const std::vector<Path>& inputs = {});

/// Throws `Error` unless the folder is there or can be created, and is not `input`.
void check_output_folder(const Path& folder, const Path& input);

class Temporary;

/// Files that are written under temporary names, and take their real ones together on `commit`. A file that replaces
/// another keeps that one's permissions.
class StagedFiles {
 public:
  StagedFiles();
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles();

  /// Adding a file will throw `Error` if it would replace one of these.
  void protect(const std::vector<Path>& inputs);

  /// The file will hold `parts`, one after another. If `path` is a link, that is the file which it points to.
  void add(const Path& path, const std::vector<std::string_view>& parts);
  /// The same for a file that must lie beside `owner`, and so replaces a link. If it is new, it gets the permissions of
  /// `owner`.
  void add_companion(const Path& path, const std::vector<std::string_view>& parts, const Path& owner);
  void add_link(const Path& link, const Path& target);
  /// Returns the folder in which to add the files of `folder`. One that is new appears on `commit`, with all of them.
  Path add_folder(const Path& folder);

  /// Files take their names in the order in which they were added, while other jobs wait. What killed jobs have left
  /// beside them is then removed, and an interrupt no longer ends the program. A file that only saves work is no
  /// result.
  void commit(bool are_results = true);

 private:
  void stage(const Path& final, const std::vector<std::string_view>& parts, const Path& predecessor);

  std::vector<Path> inputs_;
  std::vector<std::pair<std::unique_ptr<Temporary>, Path>> staged_;
  std::vector<std::pair<Path, Path>> links_;
  std::vector<std::pair<std::unique_ptr<Temporary>, Path>> folders_;
};

/// A new name for a file that `file` needs only during a commit. Every commit of `file` removes all such files.
Path interim_name(const Path& file);

/// Writes one file, whole or not at all.
void write_file(const Path& path, std::string_view content);

/// A private folder that goes, with its contents, when this object does.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const;

 private:
  std::unique_ptr<Temporary> folder_;
};

/// Throws the `Error` for a write to a temporary folder that has failed.
[[noreturn]] void refuse_full_temporary_folder(std::string_view what);

/// For a process about to exit on an interrupt: removes every temporary file and blocks all further commits.
/// Returns false, and does nothing, if results were already committed.
bool abandon_temporary_files();

}  // namespace bitwright
