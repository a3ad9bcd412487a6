/// Three ways of choosing a gain for each channel. None changes what the float model computes.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "bitwright/observe/statistics.h"
#include "bitwright/plan/plan.h"
#include "bitwright/refine/channel_groups.h"
#include "bitwright/refine/input_statistics.h"

namespace bitwright {

/// For each layer whose input channels were scaled since its statistics were taken: by how much.
using InputGains = std::map<NodeId, std::vector<float>>;

std::optional<ObservedLayer> observed_layer(const Model& model, NodeId id, const InputStatisticsByLayer& statistics,
                                            const InputGains& gains);

struct ScalingProblem {
  const Model& model;
  const Plan& plan;
  const InputStatisticsByLayer& statistics;
  const InputGains& gains;
  /// Whether a node's constants may change.
  std::function<bool(NodeId)> may_edit;
  /// Whether a Mul may be added where no constant can take a gain.
  bool may_add_nodes = false;
  /// Whether the rounding of weights will be compensated.
  bool compensated = false;

  /// Null for a node whose weights are not quantized.
  const Quantizer* weights(NodeId id) const;
  /// For each value that comes from no integer kernel, the layers that read it, are `wanted`, and have no channel
  /// groups.
  std::vector<std::vector<NodeId>> unfed_readers(const ChannelGroups& groups,
                                                 const std::function<bool(Precision)>& wanted) const;
};

struct ChannelScaling {
  ChannelGroups groups;
  /// For each channel group.
  std::vector<std::int8_t> exponents;
  /// The range into which the channels were fitted: of values, and of what static layers read through a new Mul.
  std::map<ValueId, Range> ranges;
  std::map<NodeId, Range> fed_ranges;
};

/// Of the gain 1 / `shrink`, rounded down.
std::int8_t exponent_for(double shrink);

}  // namespace bitwright
