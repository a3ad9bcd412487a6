/// Reading files, and writing them so that a failure or an interrupt leaves nothing behind.
#pragma once

#include <filesystem>
#include <string>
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

/// Throws `Error` unless each output can be created, and is neither one of `inputs` nor another output.
void check_outputs(const std::vector<Path>& outputs, const std::vector<Path>& inputs = {});

/// Files that are written under temporary names, and take their real ones together on `commit`.
class StagedFiles {
 public:
  StagedFiles() = default;
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles();

  /// The file will hold `parts`, one after another.
  void add(const Path& path, const std::vector<std::string_view>& parts);
  /// One of the files, which is needed only while the later ones take their names.
  void remove_at_end(const Path& path) { passing_.push_back(path); }
  /// Files take their names in the order in which they were added. Once results are committed, an interrupt no longer
  /// ends the program. A file that only saves work is no result.
  void commit(bool are_results = true);

 private:
  std::vector<std::pair<Path, Path>> temporary_and_final_;
  std::vector<Path> passing_;
};

/// Writes one file, whole or not at all.
void write_file(const Path& path, std::string_view content);

/// A private folder that goes, with its contents, when this object does.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

/// For a process about to exit on an interrupt: removes every temporary file and blocks all further commits.
/// Returns false, and does nothing, if results were already committed.
bool abandon_temporary_files();

}  // namespace bitwright
