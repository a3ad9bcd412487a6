/// Cutting part of a model out as a model of its own.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "bitwright/graph/model.h"

namespace bitwright {

struct Region {
  Model model;
  /// The values of the whole model that the region's inputs stand for, in order.
  std::vector<ValueId> inputs;
};

/// `nodes` must be in running order. Constants are shared; anything else that the nodes read from outside becomes an
/// input.
Region cut_region(const Model& model, std::span<const NodeId> nodes, std::span<const ValueId> outputs);

/// The nodes that compute `output` from `inputs` and constants, in running order. Nothing if it needs more than those,
/// or a node that holds a sub-graph, or over 256 nodes.
std::optional<std::vector<NodeId>> nodes_between(const Model& model, std::span<const ValueId> inputs, ValueId output);

}  // namespace bitwright
