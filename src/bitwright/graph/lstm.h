/// The forms of ONNX's LSTM.
#pragma once

#include "bitwright/graph/model.h"

namespace bitwright {

/// An LSTM from a TFLite file may have this attribute, which bounds its cell after each step. ONNX's schemas
/// let a name with two leading underscores pass.
constexpr const char* cell_clip_attribute = "__cell_clip";

/// Returns true if an initial state is left out, or is all zeros.
bool is_zero_state(const Model& model, ValueId state);

/// Says how the LSTM differs from the plain form with fixed shapes and constant weights, if it does.
std::optional<std::string> unusual_lstm_form(const Model& model, NodeId id);

}  // namespace bitwright
