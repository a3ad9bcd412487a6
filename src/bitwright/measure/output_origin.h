/// What the graph says of how an output is made.
#pragma once

#include "bitwright/measure/tasks.h"

namespace bitwright {

struct OutputOrigin {
  /// This is the last node that computes, as opposed to moving, scaling, masking or averaging. It may be null.
  const Node* maker = nullptr;
  bool is_averaged = false;
  /// Its values are put side by side from several tensors, as boxes and scores are.
  bool is_joined = false;
  /// This node picked its rows by their values, with no layer after it.
  NodeId selector = NodeId::none;
  /// This is the nearest such node, layers or not.
  NodeId earlier_selector = NodeId::none;
  /// This node rounds computed values to the output's length.
  NodeId length_rounder = NodeId::none;

  bool is(std::string_view op) const { return maker && maker->op == op; }
};

OutputOrigin origin_of(const Model& model, ValueId output);

/// Returns the computed floats that the node reads. Where it reads a sequence or a condition, they are those that
/// this is made from.
std::vector<StandIn> stand_ins_at(const Model& model, NodeId id);

}  // namespace bitwright
