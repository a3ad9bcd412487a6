/// Counting what a model computes in a real run, and estimating what that costs.
#pragma once

#include <map>

#include "bitwright/data/dataset.h"
#include "bitwright/plan/plan.h"
#include "bitwright/plan/target.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

/// Each is a share of the float model's. Memory is a share of its size.
struct Costs {
  double time = 0;
  double size = 0;
  double bit_ops = 0;
  double memory = 0;

  double weighed(const Costs& weights) const {
    return time * weights.time + size * weights.size + bit_ops * weights.bit_ops + memory * weights.memory;
  }
};

/// The counts are means over some batches.
struct MacCounts {
  /// Each float value that a plan can round has an entry.
  std::map<ValueId, double> elements;
  /// Each convolution, matrix product and recurrent layer has an entry.
  std::map<NodeId, double> multiplications;

  double elements_of(ValueId id) const { return elements.contains(id) ? elements.at(id) : 0; }
  double multiplications_of(NodeId id) const { return multiplications.contains(id) ? multiplications.at(id) : 0; }
  /// Returns the number of elements that the node gives.
  double results_of(const Model& model, NodeId id) const;
  /// Returns about what one batch takes, in multiplications.
  double effort() const;
  /// Returns Σ multiplications × activation bits × weight bits. A node that the plan lacks counts as float.
  double bit_ops(const Model& model, const Plan& plan) const;
};

MacCounts count_macs(const Model& model, const Samples& samples, const Context& context);

/// These are in the unit of `KernelCosts`.
struct LayerTime {
  double as_integers = 0;
  double as_floats = 0;
};

/// Estimates the time of a layer without running it, so that a choice that rests on this repeats.
LayerTime estimate_time(const Model& model, NodeId id, const MacCounts& macs, const KernelCosts& costs);

/// Returns the bit-ops of one multiplication of the node. Where both operands are computed, both count as activations.
double bit_ops_of(const Model& model, NodeId id, Precision precision);

}  // namespace bitwright
