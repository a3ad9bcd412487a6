#include "bitwright/runtime/packages.h"

#include <cstdlib>

#include "bitwright/core/build_info.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

Path first_entry(const Path& folder, std::string_view prefix) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) return entry.path();
  }
  return {};
}

}  // namespace

std::vector<Path> package_folders(const RuntimeOptions& options) {
  if (!options.packages.empty()) return options.packages;
  if (const char* named = std::getenv("BITWRIGHT_PACKAGES")) {
    const std::vector<std::string> folders = split(named, ':');
    return {folders.begin(), folders.end()};
  }
  const char* named = std::getenv("BITWRIGHT_RUNTIME");
  std::vector<Path> folders;
  for (Path place : {options.library, Path(named ? named : ""), Path(built_with_runtime_folder())}) {
    while (place.has_relative_path() && place.filename() != "onnxruntime") place = place.parent_path();
    if (place.has_relative_path()) folders.push_back(std::filesystem::absolute(place).parent_path());
  }
  return folders;
}

std::optional<PackagedLibrary> find_packaged_library(const std::vector<Path>& folders, const Path& within,
                                                     std::string_view prefix) {
  const std::string record = within.begin()->string() + "-";
  for (const Path& folder : folders) {
    // An empty entry would load a library from wherever the job runs.
    const Path file = folder.empty() ? Path() : first_entry(folder / within, prefix);
    if (file.empty()) continue;
    const std::string name = first_entry(folder, record).stem();
    return PackagedLibrary{std::filesystem::absolute(file), name.empty() ? "" : name.substr(record.size())};
  }
  return std::nullopt;
}

std::optional<PackagedLibrary> find_provider_package(const std::vector<Path>& folders, const std::string& name) {
  const std::string library = "libonnxruntime_providers_" + name;
  const auto found = find_packaged_library(folders, "onnxruntime_" + name, library);
  return found ? found : find_packaged_library(folders, "onnxruntime_ep_" + name, library);
}

}  // namespace bitwright
