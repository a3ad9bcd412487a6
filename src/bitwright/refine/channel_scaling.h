/// Three ways of choosing a gain for each channel. None changes what the float model computes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "bitwright/observe/statistics.h"
#include "bitwright/plan/plan.h"
#include "bitwright/refine/channel_groups.h"
#include "bitwright/refine/input_statistics.h"

namespace bitwright {

/// A layer's input channels were scaled by these since its statistics were taken.
using InputGains = std::map<NodeId, std::vector<float>>;

std::optional<ObservedLayer> observed_layer(const Model& model, NodeId id, const InputStatisticsByLayer& statistics,
                                            const InputGains& gains);

struct ScalingProblem {
  const Model& model;
  const Plan& plan;
  const InputStatisticsByLayer& statistics;
  const InputGains& gains;
  /// It returns true if a node's constants may change.
  std::function<bool(NodeId)> may_edit;
  /// A Mul may then be added where no constant can take a gain.
  bool may_add_nodes = false;
  /// GPTQ will round the weights.
  bool compensated = false;

  /// Returns null for a node whose weights are not quantized.
  const Quantizer* weights(NodeId id) const;
  /// Returns the layers of a wanted precision whose float input only a new Mul can scale, grouped by input.
  std::vector<std::vector<NodeId>> unfed_readers(const ChannelGroups& groups,
                                                 const std::function<bool(Precision)>& wanted) const;
};

struct ChannelScaling {
  ChannelGroups groups;
  /// Each channel group has one.
  std::vector<std::int8_t> exponents;
  /// The channels were fitted into these ranges, of values and of what static layers read through a new Mul.
  std::map<ValueId, Range> ranges;
  std::map<NodeId, Range> fed_ranges;
  /// These layers multiply the input channels that are marked with 1 in float; see `Factor::outliers`.
  std::map<NodeId, std::vector<std::int8_t>> outliers;
};

/// Returns the exponent of the gain 1 / `shrink`, rounded down, and kept within this many powers of two.
std::int8_t exponent_for(double shrink, int most_octaves = 8);

}  // namespace bitwright
