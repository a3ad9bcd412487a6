#include "bitwright/onnx/config_file.h"

#include "bitwright/core/text.h"
#include "bitwright/onnx/model_folder.h"

namespace bitwright {

ConfigFile::ConfigFile(Path path) : path_(std::move(path)) {
  if (std::error_code ignored; !std::filesystem::exists(path_, ignored)) return;
  fields_ = nlohmann::json::parse(text_of_file(map_file(path_).view), nullptr, false);
  if (!fields_.is_object()) fail("'{}' is no JSON object, or it is cut short; download it again", path_.string());
}

ConfigFile::ConfigFile(const Model& model, std::string_view name) : ConfigFile(file_beside(model, name)) {}

nlohmann::json ConfigFile::find(std::initializer_list<const char*> fields) const {
  for (const char* field : fields) {
    const nlohmann::json::json_pointer pointer(field);
    if (fields_.contains(pointer) && !fields_.at(pointer).is_null()) return fields_.at(pointer);
  }
  return {};
}

std::optional<std::int64_t> ConfigFile::integer(std::initializer_list<const char*> fields) const {
  const Ints all = integers(fields);
  return all.empty() ? std::nullopt : std::optional(all[0]);
}

Ints ConfigFile::integers(std::initializer_list<const char*> fields) const {
  for (const char* field : fields) {
    Ints all;
    for (const nlohmann::json& number : find({field})) {
      if (!number.is_number_integer())
        fail("'{}': {} is {}; give a whole number", path_.string(), field + 1, number.dump());
      all.push_back(within(fmt::format("'{}'", path_.string()), [&] { return number.get<std::int64_t>(); }));
    }
    if (!all.empty()) return all;
  }
  return {};
}

}  // namespace bitwright
