#include "bitwright/onnx/model_folder.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "bitwright/core/text.h"
#include "bitwright/onnx/config_file.h"
#include "bitwright/onnx/save.h"

namespace bitwright {
namespace {

namespace fs = std::filesystem;

/// The one that generates comes last.
constexpr auto usual_model_files =
    std::to_array({"encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx",
                   "decoder_model_merged.onnx", "model.onnx"});

std::set<Path> entries_of(const Path& folder) {
  std::set<Path> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != end(entry); entry.increment(error)) {
    if (!entry->path().filename().native().starts_with('.')) names.insert(entry->path().filename());
  }
  if (error) fail("cannot list '{}': {}; check its permissions", folder.string(), error.message());
  return names;
}

std::vector<std::string> onnx_files_in(const Path& folder) {
  std::vector<std::string> names;
  for (const Path& name : fs::is_directory(folder) ? entries_of(folder) : std::set<Path>{}) {
    if (name.extension() == ".onnx") names.push_back(name);
  }
  return names;
}

std::vector<std::string> named_by_genai(const Path& folder) {
  const ConfigFile config(folder / "genai_config.json");
  std::vector<std::string> names;
  for (const char* field : {"/model/encoder/filename", "/model/decoder/filename"}) {
    const nlohmann::json name = config.find({field});
    if (!name.is_string()) continue;
    if (Path(name.get<std::string>()).has_parent_path() || !fs::exists(folder / name.get<std::string>()))
      fail("'{}' names {}, which is not beside it; put it there", config.path().string(), name.dump());
    names.push_back(name);
  }
  return names;
}

std::vector<std::string> model_files_in(const Path& folder, Monitor& monitor) {
  std::vector<std::string> others = onnx_files_in(folder);
  std::vector<std::string> names = named_by_genai(folder);
  if (names.empty())
    std::ranges::copy_if(usual_model_files, back_inserter(names),
                         [&](const char* name) { return std::ranges::count(others, name) > 0; });
  if (names.empty() && others.size() == 1) return others;
  if (others.empty())
    fail("'{}' holds no ONNX model, such as 'model.onnx'; export one, as with 'optimum-cli export onnx'",
         folder.string());
  if (names.empty())
    fail("'{}' holds {}, and none has a usual name such as 'model.onnx'; name the file", folder.string(),
         quoted_list(others, 4));
  std::erase_if(others, [&](const std::string& name) { return std::ranges::count(names, name) > 0; });
  if (!others.empty())
    monitor.note(fmt::format("of '{}', only {} is read, and not {}", folder.string(), quoted_list(names),
                             quoted_list(others, 3)));
  return names;
}

/// Weights in another form would be float ones under a quantized model's name.
bool holds_weights(const Path& name) {
  static const RE2 weights(
      R"((?s).*(\.onnx.*|\.(safetensors|bin)(\.index\.json)?|\.(data|pt|pth|h5|msgpack|ot|gguf|tflite|ort)))",
      RE2::Latin1);
  return RE2::FullMatch(name.native(), weights);
}

/// A sub-folder counts if it has configs alone, as the pooling of a sentence encoder does.
void add_companions(ModelFolder& folder, const Path& source, const Path& within) {
  const std::vector<Path> taken = folder.sources();
  std::error_code ignored;
  for (const Path& name : entries_of(source)) {
    const auto is_it = [&](const Path& file) { return fs::equivalent(file, source / name, ignored); };
    if (fs::is_regular_file(source / name, ignored) && !holds_weights(name) && std::ranges::none_of(taken, is_it))
      folder.companions.try_emplace(within / name, source / name);
    if (within.empty() && fs::exists(source / name / "config.json", ignored) &&
        std::ranges::none_of(entries_of(source / name), holds_weights) && !fs::exists(source / name / "onnx", ignored))
      add_companions(folder, source / name, name);
  }
}

/// Returns the folder that has the configs, if `folder` is a hub's `onnx/`.
Path hub_root(const Path& folder) {
  const Path whole = (fs::absolute(folder) / "").lexically_normal().parent_path();
  return whole.filename() == "onnx" ? whole.parent_path() : Path();
}

ModelFolder::File load_file(const Path& folder, const Path& name, Monitor& monitor) {
  ModelFolder::File file{name, load_model(folder / name, monitor)};
  const std::vector<Path>& sources = file.model.source.files;
  // In the hub's cache a file is a link to one with a hash for a name.
  for (const char* suffix : {"_data", ".data"}) {
    if (sources.size() > 2 || (sources.size() == 2 && fs::exists(folder / (name.string() + suffix))))
      file.data_file = name.filename().string() + suffix;
  }
  if (sources.size() == 2 && file.data_file.empty()) file.data_file = sources[1].filename();
  return file;
}

}  // namespace

ModelFolder ModelFolder::with_main(Model model) const {
  ModelFolder changed = *this;
  changed.files.back().model = std::move(model);
  return changed;
}

std::vector<Path> ModelFolder::sources() const {
  std::vector<Path> all;
  for (const File& file : files) std::ranges::copy(file.model.source.files, back_inserter(all));
  for (const auto& [name, source] : companions) all.push_back(source);
  return all;
}

ModelFolder load_folder(const Path& path, Monitor& monitor) {
  if (std::error_code ignored; !fs::is_directory(path, ignored))
    return {path, true, {{path.filename(), load_model(path, monitor)}}};
  ModelFolder folder{path};
  const Path inner = onnx_files_in(path).empty() && !onnx_files_in(path / "onnx").empty() ? "onnx" : "";
  for (const std::string& name : model_files_in(inner.empty() ? path : path / inner, monitor))
    folder.files.push_back(load_file(path, inner / name, monitor));
  add_companions(folder, path, {});
  if (!inner.empty()) add_companions(folder, path / inner, inner);
  if (const Path root = hub_root(path); !root.empty() && fs::exists(root / "config.json"))
    add_companions(folder, root, {});
  return folder;
}

Path file_beside(const Model& model, std::string_view name) {
  if (model.source.files.empty()) return {};
  const Path folder = model.source.files[0].parent_path();
  for (const Path& place : {folder, hub_root(folder)}) {
    if (std::error_code ignored; !place.empty() && fs::exists(place / name, ignored)) return place / name;
  }
  return {};
}

void stage_folder(StagedFiles& files, const ModelFolder& folder, const Path& path, bool external_data) {
  if (folder.is_one_file) return stage_onnx(files, folder.main(), path, {external_data});
  check_output_folder(path, folder.path);
  files.protect(folder.sources());
  const Path staging = files.add_folder(path);
  const auto place_for = [&](const Path& name) {
    if (std::error_code error; !fs::create_directories((staging / name).parent_path(), error) && error)
      fail("cannot write '{}': {}; choose another path", (path / name).string(), error.message());
    return staging / name;
  };
  for (const auto& [name, source] : folder.companions) {
    // An output beside a hub's `onnx/` may be the very folder that has the configs.
    if (std::error_code ignored; !fs::equivalent(staging / name, source, ignored))
      files.add(place_for(name), {map_file(source).view});
  }
  for (const ModelFolder::File& file : folder.files)
    stage_onnx(files, file.model, place_for(file.name), {external_data || !file.data_file.empty(), file.data_file});
}

void save_folder(const ModelFolder& folder, const Path& path) {
  StagedFiles files;
  stage_folder(files, folder, path);
  files.commit();
}

}  // namespace bitwright
