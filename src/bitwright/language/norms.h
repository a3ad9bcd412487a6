/// The gains of norms and the layers that read them, which rotation and smoothing both edit. Private to this folder.
#pragma once

#include <optional>
#include <span>

#include "bitwright/graph/model.h"

namespace bitwright {

/// It is true of the operators that are a whole RMS norm, and false of a norm that is spelled out.
bool is_rms_norm(const Node& node);

/// Returns the constant by which a norm or a Mul scales each channel of its first output.
std::optional<Use> gain_of(const Model& model, NodeId id);

/// Returns the matrix products that read the value, if nothing else depends on its channels.
std::optional<std::vector<NodeId>> layers_reading(const Model& model, ValueId value);

/// Returns the tensor in float32, with each slice along the axis multiplied by its factor.
Tensor scaled_along(const Tensor& tensor, int axis, std::span<const float> factors);

/// Gives the input a constant of its own, of its old type. A large one is kept on disk.
void replace_constant(Model& model, Use use, const Tensor& tensor);

}  // namespace bitwright
