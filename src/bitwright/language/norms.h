/// The gains of norms and the layers that read them, which rotation and smoothing both edit. Private to this folder.
#pragma once

#include <optional>

#include "bitwright/graph/model.h"

namespace bitwright {

/// It is true of the operators that are a whole RMS norm, and false of a norm that is spelled out.
bool is_rms_norm(const Node& node);

/// Returns the constant by which a norm or a Mul scales each channel of its first output.
std::optional<Use> gain_of(const Model& model, NodeId id);

/// Returns the matrix products that read the value, if nothing else depends on its channels.
std::optional<std::vector<NodeId>> layers_reading(const Model& model, ValueId value);

}  // namespace bitwright
