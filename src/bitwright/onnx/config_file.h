/// The JSON configs that come with a model from the hub.
#pragma once

#include "bitwright/core/json.h"
#include "bitwright/graph/model.h"

namespace bitwright {

class ConfigFile {
 public:
  /// A file that is not there has no fields. Throws `Error` for one that is no JSON.
  explicit ConfigFile(Path path);
  /// Reads the file of this name that comes with the model.
  ConfigFile(const Model& model, std::string_view name);

  const Path& path() const { return path_; }
  /// Returns the first of these fields that is set, or null. Each is a path, such as "/model/vocab_size".
  nlohmann::json find(std::initializer_list<const char*> fields) const;
  /// These throw `Error` if the field has another type. A list may be a single number, or the values of an object.
  std::optional<std::int64_t> integer(std::initializer_list<const char*> fields) const;
  Ints integers(std::initializer_list<const char*> fields) const;

 private:
  Path path_;
  nlohmann::json fields_;
};

}  // namespace bitwright
