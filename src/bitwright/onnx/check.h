/// What libonnx can say about a model.
#pragma once

#include <optional>
#include <string>

#include "bitwright/graph/model.h"

namespace bitwright {

/// Adds what inference finds to the types of values. Unknown operators and shapes are no obstacle.
void infer_types(Model& model);

/// What the ONNX checker, strict inference included, holds against the model.
std::optional<std::string> checker_complaint(const Model& model);

/// What the standard holds against the inputs and attributes of a node that has no sub-graphs.
std::optional<std::string> signature_complaint(const Node& node, std::int64_t opset);

/// Whether the standard defines the operator, and has not withdrawn it, in that opset.
bool is_standard_operator(const std::string& op, std::int64_t opset);

/// Throws `std::logic_error` if the checker passes the `original` but not what we made of it, which is our fault.
void require_valid(const Model& result, const Model& original);

}  // namespace bitwright
