/// How much a model computes, from a real run, and what it costs.
#pragma once

#include <map>

#include "bitwright/data/dataset.h"
#include "bitwright/plan/plan.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

/// Each is a share of the float model's.
struct Costs {
  double time = 0;
  double size = 0;
  double bit_ops = 0;

  double weighed(const Costs& weights) const {
    return time * weights.time + size * weights.size + bit_ops * weights.bit_ops;
  }
};

/// Means over some batches.
struct MacCounts {
  /// Of the float values that a plan can round.
  std::map<ValueId, double> elements;
  /// Of each convolution and matrix product, and of each recurrent layer.
  std::map<NodeId, double> multiplications;

  double elements_of(ValueId id) const { return elements.contains(id) ? elements.at(id) : 0; }
  double multiplications_of(NodeId id) const { return multiplications.contains(id) ? multiplications.at(id) : 0; }
  /// About what one batch takes, in multiplications.
  double effort() const;
  /// Σ multiplications × activation bits × weight bits. A node that the plan lacks counts as float.
  double bit_ops(const Model& model, const Plan& plan) const;
};

MacCounts count_macs(const Model& model, const Samples& samples, const Context& context);

/// Of one multiplication of the node. Where both operands are computed, both count as activations.
double bit_ops_of(const Model& model, NodeId id, Precision precision);

}  // namespace bitwright
