/// Holding a quantized model to a target's rules.
#pragma once

#include <string>
#include <vector>

#include "bitwright/graph/model.h"
#include "bitwright/plan/target.h"

namespace bitwright {

struct Violation {
  std::string node;
  std::string op;
  /// It says what the node does, and what the target wants.
  std::string rule;
};

/// Reads the model as it is written, whoever made it. In running order.
std::vector<Violation> violations_of(const Model& quantized, const Target& target);

/// If the target needs fixed shapes, and the model's inputs have others.
std::optional<std::string> shape_warning(const Model& model, const Target& target);

}  // namespace bitwright
