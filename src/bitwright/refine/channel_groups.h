/// Which channels of a graph can be scaled together, with the results unchanged.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "bitwright/graph/model.h"
#include "bitwright/graph/operators.h"
#include "bitwright/plan/factors.h"

namespace bitwright {

/// Channels that must have one gain form a channel group, such as channel 5 all along a residual path. Group 0 is
/// pinned: its gain stays 1. Labels are int32 tensors that broadcast to a value, and give each element's channel group.
struct ChannelGroups {
  /// This operand or output takes each channel group's gain, or its inverse.
  struct Site {
    Use use;
    Tensor labels;
    bool inverts = false;
  };

  std::int32_t count = 1;
  /// A value that is not listed is pinned.
  std::map<ValueId, Tensor> values;
  /// These give the group of each input channel of a layer that can undo gains, and of each output channel of one that
  /// can give them.
  std::map<NodeId, std::vector<std::int32_t>> inputs;
  std::map<NodeId, std::vector<std::int32_t>> outputs;
  std::vector<Site> sites;

  /// These make new groups for pinned channels, at the cost of a Mul. It goes before some layers that read one value,
  /// or after the `result` of a layer and its Relu.
  void feed(const Model& model, std::span<const NodeId> readers);
  void drain(const Model& model, NodeId writer, NodeId result);

  /// Returns the factors that carry out the gains. Each channel group has one exponent, as in `Factor`.
  std::vector<Factor> factors(const Model& model, const std::vector<std::int8_t>& exponents) const;
};

struct GroupingRules {
  /// It returns true if a node's constants may change.
  std::function<bool(NodeId)> may_edit;
  /// It returns true if a Clip's result will be kept within its bounds anyway.
  std::function<bool(NodeId)> passes_clip;
};

ChannelGroups group_channels(const Model& model, const GroupingRules& rules);

/// Returns the group of each of `count` channels along the axis, or none if the labels also vary along another.
std::vector<std::int32_t> groups_along(const Tensor& labels, int axis_from_end, std::int64_t count);

inline bool is_pinned(std::span<const std::int32_t> group_ids) {
  return std::ranges::all_of(group_ids, [](std::int32_t group) { return group == 0; });
}

/// Gives the labels an extent of 1 on each axis along which they are all alike, and drops leading ones.
Tensor compact_labels(const Tensor& labels);

/// Returns the labels of each output, or nothing if the node or its shapes are not understood.
std::optional<std::vector<Tensor>> moved_labels(const Model& model, const Node& node,
                                                const std::vector<Tensor>& inputs);

}  // namespace bitwright
