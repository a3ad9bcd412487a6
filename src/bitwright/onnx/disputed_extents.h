/// Where libonnx infers another shape than ONNX Runtime computes. Private to this folder.
#pragma once

#include "bitwright/graph/model.h"

namespace bitwright {

/// Returns what libonnx has inferred for an output of the node, without the extents on which it and some release of the
/// runtime disagree. They are forgotten and not corrected, since the runtime checks a graph by libonnx's rules.
ValueType without_disputed_extents(const Model& model, const Node& node, ValueType inferred);

}  // namespace bitwright
