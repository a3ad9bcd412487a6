/// The classes of images and recordings: from a labels file, or from a folder per class.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"

namespace bitwright {

/// The classes that a model tells apart.
struct Classes {
  /// Unknown unless the first output is one row of scores for each sample.
  std::optional<std::int64_t> count;
  /// By name, if the model's metadata lists them.
  std::map<std::string, std::int64_t> listed;

  static Classes of(const Model& model);
  /// The index of each name: the model's own, or else its position in sorted order, as in torchvision's ImageFolder.
  /// Nothing if the names are not the model's classes.
  std::optional<std::map<std::string, std::int64_t>> indices_of(const std::set<std::string>& names) const;
};

/// The class of each of `files` under `root`, from a table with a column of file names and one of classes. Throws
/// `Error` for a table that is ambiguous, and for a file with no class or with two.
Ints load_labels(const Path& path, const std::vector<Path>& files, const Path& root, const Classes& classes,
                 Monitor& monitor);

/// The class of each file by its folder under `root`. Empty unless those folders fit the model's classes.
Ints labels_from_folders(const std::vector<Path>& files, const Path& root, const Classes& classes, Monitor& monitor);

/// Whether it is a name such as "train" or "val", which parts a data set and is no class.
bool names_a_split(const std::string& name);

}  // namespace bitwright
