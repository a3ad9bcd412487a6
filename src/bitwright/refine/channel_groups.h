/// Which channels of a graph can be scaled together, with the results unchanged.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "bitwright/graph/operators.h"
#include "bitwright/plan/factors.h"

namespace bitwright {

/// Channels that must have one gain form a channel group, such as channel 5 all along a residual path. Group 0 is
/// pinned: its gain stays 1. Labels are int32 tensors that broadcast to a value, and give each element's channel group.
struct ChannelGroups {
  /// An operand, or an output, that takes each channel group's gain or its inverse.
  struct Site {
    Use use;
    Tensor labels;
    bool inverts = false;
  };

  std::int32_t count = 1;
  /// A value that is not listed is pinned.
  std::map<ValueId, Tensor> values;
  /// For each layer that can undo gains: the channel group of each input channel. And for each that can give them: of
  /// each output channel.
  std::map<NodeId, std::vector<std::int32_t>> inputs;
  std::map<NodeId, std::vector<std::int32_t>> outputs;
  std::vector<Site> sites;

  /// New channel groups for pinned channels, at the cost of a Mul: before some layers that read one value, or after the
  /// `result` of a layer and its Relu.
  void feed(const Model& model, std::span<const NodeId> readers);
  void drain(const Model& model, NodeId writer, NodeId result);

  /// What carries out these gains: one exponent for each channel group, as in `Factor`.
  std::vector<Factor> factors(const Model& model, const std::vector<std::int8_t>& exponents) const;
};

struct GroupingRules {
  /// Whether a node's constants may change.
  std::function<bool(NodeId)> may_edit;
  /// Whether a Clip's result will be kept within its bounds anyway.
  std::function<bool(NodeId)> passes_clip;
};

ChannelGroups group_channels(const Model& model, const GroupingRules& rules);

/// One channel group for each of `count` channels along the axis; empty if the labels also vary along another.
std::vector<std::int32_t> groups_along(const Tensor& labels, int axis_from_end, std::int64_t count);

inline bool is_pinned(std::span<const std::int32_t> group_ids) {
  return std::ranges::all_of(group_ids, [](std::int32_t group) { return group == 0; });
}

}  // namespace bitwright
