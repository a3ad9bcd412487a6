/// The equations of Einsum.
#pragma once

#include "bitwright/graph/model.h"

namespace bitwright {

/// The labels of each operand's axes and of the result's. An ellipsis is a single '.'.
struct Equation {
  std::vector<std::string> operands;
  std::string result;

  /// Nothing for another node. A result that the equation leaves out is worked out as NumPy does.
  static std::optional<Equation> of(const Node& node);
};

}  // namespace bitwright
