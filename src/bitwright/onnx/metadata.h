/// The fields of a model's file that its graph does not hold.
#pragma once

#include <optional>
#include <string>

#include "bitwright/graph/model.h"

namespace bitwright {

std::optional<std::string> metadata(const Model& model, const std::string& key);
void set_metadata(Model& model, const std::string& key, const std::string& value);

/// Adds a local function, given in ONNX's text form.
void add_function(Model& model, const std::string& text);
void remove_functions(Model& model);

}  // namespace bitwright
