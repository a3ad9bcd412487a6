/// Finding the runtimes that pip has installed.
#pragma once

#include <optional>

#include "bitwright/runtime/runtime.h"

namespace bitwright {

/// Returns the folders that `RuntimeOptions::packages` stands for.
std::vector<Path> package_folders(const RuntimeOptions& options);

struct PackagedLibrary {
  Path file;
  /// This is the package's, and is empty if pip did not record it.
  std::string version;
};

/// Returns the first file in `within`, such as "openvino/libs", whose name starts with `prefix`.
std::optional<PackagedLibrary> find_packaged_library(const std::vector<Path>& folders, const Path& within,
                                                     std::string_view prefix);

/// Returns the plug-in of the execution provider that has this short name.
std::optional<PackagedLibrary> find_provider_package(const std::vector<Path>& folders, const std::string& name);

}  // namespace bitwright
