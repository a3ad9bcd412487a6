/// What the graph and the target allow one node, whatever the rules ask and the samples show.
#pragma once

#include <optional>
#include <string>

#include "bitwright/graph/model.h"
#include "bitwright/plan/target.h"

namespace bitwright {

/// Why the node cannot run, or have its weights stored, at that precision; nothing if it can. A layer
/// whose quantization `is_imported` may still read a DQ.
std::optional<std::string> obstacle_to(Precision precision, const Model& model, NodeId id, const Target& target,
                                       bool is_imported = false);

/// Whether nothing is known of the node: neither its data inputs nor its weights.
bool is_unknown(const Model& model, const Node& node);
constexpr std::string_view unknown_operator_reason = "Bitwright does not know this operator";

/// Why ONNX Runtime's integer kernel for the node must not be used, if it must not. It needs a guard then.
std::optional<std::string> integer_kernel_fault(const Model& model, const Node& node);

/// Whether ONNX Runtime fails on the node once it has put the channels last, as it does around integer convolutions.
bool needs_channels_first(const Node& node);

/// Whether it has weights, multiplies matrices, or is unknown to us: the nodes that users ask about.
bool counts_as_layer(const Model& model, NodeId id);

}  // namespace bitwright
