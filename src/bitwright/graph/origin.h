/// The nodes of the user's own model, as rules and reports name them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace bitwright {

struct Origin {
  /// The node's name, or its first output's if it has none.
  std::string name;
  std::string op;
  /// Dotted paths such as "enc.fc1". The first is the usual one; an exporter that merged nodes leaves several.
  std::vector<std::string> paths;
};

/// "/enc/fc1/Gemm" gives "enc.fc1"; a name without slashes is its own path. Names joined by ';' give one path each.
std::vector<std::string> paths_from_name(std::string_view name);

/// The module path in the node metadata of PyTorch's exporter; empty if neither entry holds one.
std::string path_from_torch_metadata(std::string_view name_scopes, std::string_view name_space);

/// "enc.fc1" gives "enc", and "enc" the empty root path.
std::string_view parent_path(std::string_view path);

}  // namespace bitwright
