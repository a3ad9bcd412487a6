/// Fixing the symbolic dimensions of a model's inputs.
#pragma once

#include <map>
#include <string>

#include "bitwright/graph/model.h"

namespace bitwright {

/// By a symbol, its one size; or by an input's name, its whole shape.
using FixedShapes = std::map<std::string, Shape>;

/// The model with those dimensions fixed, and those of its outputs that follow. Its statistics still serve. Throws
/// `Error` for a name that the inputs lack, or a shape that one does not take.
[[nodiscard]] Model fix_shapes(Model model, const FixedShapes& shapes);

/// Fixes the dimensions of the outputs that follow from those of the inputs.
void derive_output_shapes(Model& model);

}  // namespace bitwright
