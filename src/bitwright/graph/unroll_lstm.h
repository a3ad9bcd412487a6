/// Writing an LSTM out, one step after another.
#pragma once

#include "bitwright/graph/patch.h"

namespace bitwright {

/// Says why the LSTM cannot be unrolled, if it cannot.
std::optional<std::string> unrolling_obstacle(const Model& model, NodeId id);

/// Replaces the LSTM by Gemms, Splits and elementwise operators of opset 13.
void unroll_lstm(Patch& patch, const Model& model, NodeId id);

}  // namespace bitwright
