#include <re2/re2.h>

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/data/csv.h"
#include "bitwright/data/labels.h"
#include "bitwright/onnx/metadata.h"

namespace bitwright {

Classes Classes::of(const Model& model) {
  Classes classes;
  const ValueType& type = model[model.outputs().at(0).value].type;
  const std::vector<Dim> dims = type.dims.value_or(std::vector<Dim>{});
  const auto is_one = [](const Dim& dim) { return dim.size == 1; };
  if (is_float(type.elem) && !dims.empty() && dims.back().size > 1 &&
      (dims.size() <= 2 || std::all_of(dims.begin() + 1, dims.end() - 1, is_one)))
    classes.count = dims.back().size;
  // Ultralytics writes them as {0: 'cat', 1: 'dog'}.
  static const RE2 entry(R"re((\d+)"?: (?:'([^']*)'|"([^"]*)"))re");
  const std::string text = metadata(model, "names").value_or("");
  std::string_view rest = text;
  std::int64_t index = 0;
  for (std::string single, other; RE2::FindAndConsume(&rest, entry, &index, &single, &other);)
    classes.listed.emplace(plain_text(single + other), index);
  return classes;
}

std::optional<std::map<std::string, std::int64_t>> Classes::indices_of(const std::set<std::string>& names) const {
  std::map<std::string, std::int64_t> indices;
  for (const std::string& name : names) {
    if (const auto found = listed.find(plain_text(name)); found != listed.end()) indices[name] = found->second;
  }
  if (indices.size() == names.size()) return indices;
  if (count != std::ssize(names)) return std::nullopt;
  for (std::int64_t index = 0; const std::string& name : names) indices[name] = index++;
  return indices;
}

bool names_a_split(const std::string& name) {
  static const RE2 split_name(
      R"((?i)(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?|calib(ration)?)[-_ ]?(set|\d*))");
  return RE2::FullMatch(name, split_name);
}

Ints labels_from_folders(const std::vector<Path>& files, const Path& root, const Classes& classes, Monitor& monitor) {
  std::vector<std::string> folders;
  for (const Path& file : files) {
    const Path relative = file.lexically_relative(root);
    if (!relative.has_parent_path()) return {};
    folders.push_back(*relative.begin());
  }
  const std::set<std::string> names(folders.begin(), folders.end());
  const auto indices = std::ranges::all_of(names, names_a_split) ? std::nullopt : classes.indices_of(names);
  if (!indices) {
    if (classes.count && names.size() > 1)
      monitor.note(
          fmt::format("the {} sub-folders are not the model's {} classes, so they give no labels; --labels can",
                      names.size(), *classes.count));
    return {};
  }
  monitor.note(fmt::format("each sub-folder is taken for a class: '{}' is {}, and '{}' is {}", *names.begin(),
                           indices->at(*names.begin()), *names.rbegin(), indices->at(*names.rbegin())));
  Ints labels;
  for (const std::string& folder : folders) labels.push_back(indices->at(folder));
  return labels;
}

}  // namespace bitwright
