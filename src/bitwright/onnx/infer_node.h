/// libonnx's type inference, for one node at a time.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "bitwright/graph/model.h"

namespace bitwright {

/// What is known of the elements of a list of whole numbers that is not a constant.
struct PartialContents {
  /// All of them.
  std::optional<Tensor> numbers;
  /// The same as a shape, in which some may be symbols or unknown.
  std::optional<std::vector<Dim>> extents;
};

/// One type per output, from the types of the node's inputs alone; it is empty where they do not tell. Nothing if
/// libonnx has no rule for the operator.
std::optional<std::vector<ValueType>> infer_outputs(const Model& model, const Node& node,
                                                    const std::function<PartialContents(ValueId)>& contents_of);

/// Returns what libonnx has inferred for an output of the node, without the extents on which it and some release of the
/// runtime disagree. They are forgotten and not corrected, since the runtime checks a graph by libonnx's rules.
ValueType without_disputed_extents(const Model& model, const Node& node, ValueType inferred);

}  // namespace bitwright
