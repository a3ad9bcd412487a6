#include "bitwright/graph/origin.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "bitwright/core/text.h"

namespace bitwright {
namespace {

std::string joined_path(std::string_view name) {
  if (name.find('/') == std::string_view::npos) return std::string(name);
  std::vector<std::string> segments = split(name, '/');
  segments.pop_back();
  std::erase(segments, "");
  return fmt::format("{}", fmt::join(segments, "."));
}

/// The TorchScript exporter repeats the name of a container, as in "/layer1/layer1.0/conv1/Conv". This gives the path
/// as PyTorch spells it: "layer1.0.conv1".
std::string module_path(std::string_view name) {
  std::vector<std::string> segments = split(name, '/');
  segments.pop_back();
  std::vector<std::string> kept;
  for (const std::string& segment : segments) {
    if (!kept.empty() && segment.starts_with(kept.back() + ".")) kept.pop_back();
    if (!segment.empty()) kept.push_back(segment);
  }
  return fmt::format("{}", fmt::join(kept, "."));
}

}  // namespace

std::vector<std::string> paths_from_name(std::string_view name) {
  std::vector<std::string> paths;
  const auto add = [&](const std::string& path) {
    if (std::ranges::find(paths, path) == paths.end()) paths.push_back(path);
  };
  for (const std::string& part : split(name, ';')) {
    if (part.empty()) continue;
    add(joined_path(part));
    if (part.starts_with('/')) add(module_path(part));
  }
  if (paths.empty()) paths.emplace_back();
  return paths;
}

std::string path_from_torch_metadata(std::string_view name_scopes, std::string_view name_space) {
  // "['', 'enc', 'enc.fc1', 'linear']": the modules from the root down, then the node.
  if (const auto quoted = split(name_scopes, '\''); quoted.size() >= 5) return quoted[quoted.size() - 4];
  // ": Net/enc: Encoder/enc.fc1: Linear/linear: aten.linear.default": the same, with their classes.
  const auto scopes = split(name_space, '/');
  return scopes.size() >= 2 ? split(scopes[scopes.size() - 2], ':')[0] : "";
}

std::string_view parent_path(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

}  // namespace bitwright
