/// A plan in the making, as the planner's steps hand it on. Private to this folder.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "bitwright/observe/statistics.h"
#include "bitwright/plan/plan.h"
#include "bitwright/quant/known.h"
#include "bitwright/quant/planner.h"
#include "bitwright/quant/rules.h"

namespace bitwright {

struct Draft {
  const Model& model;
  const Target& target;
  std::vector<NodeId> order;
  std::map<NodeId, NodeRule> rules;
  const std::map<std::string, TensorRule>& tensor_rules;
  /// Null if there are none.
  const Statistics* statistics = nullptr;
  /// For the values in which calibration saw anything finite.
  std::unordered_map<ValueId, const TensorStatistics*> observed;
  /// The axis of their channels, where they have one.
  std::unordered_map<ValueId, int> channel_axes;
  /// What stands in for the statistics of a value whose encoding is known, and that encoding.
  std::deque<TensorStatistics> assumed;
  std::map<const TensorStatistics*, const Encoding*> given;
  /// Values that the statistics do not list at all.
  std::set<ValueId> unlisted;
  /// Data inputs that a static kernel reads as floats.
  std::set<Use> float_inputs;
  std::map<NodeId, Kernel> kernels;
  std::set<const TensorRule*> applied;
  PlanOptions options;
  /// The runtime widens the weights of these static precisions, so their nodes are planned as the wider ones are.
  std::map<NodeId, Precision> narrowed;
  Plan plan;

  bool is_static(NodeId id) const { return id != NodeId::none && bitwright::is_static(kernels.at(id).precision); }
  /// Of a node that is static, or was at first.
  const OperatorSupport& support(NodeId id) const { return *target.kernel(model[id].op, rules.at(id).precision()); }
  /// Null if the value has none.
  const TensorRule* tensor_rule(ValueId id) const;
  /// Null if the constant at that input has no known encoding.
  const Encoding* known_weights(Use use) const;
  /// That of the node's result, or else of its output on the way into a clamp.
  const TensorRule* result_rule(NodeId id, ValueId result) const;
  /// The node's outputs or, if a clamp follows it, the clamp's.
  const std::vector<ValueId>& results(NodeId id) const;
  /// The static nodes that read the value as codes.
  std::vector<NodeId> static_readers(ValueId id) const;
  /// Null unless the value's range comes from a known encoding.
  const Encoding* given_encoding(ValueId id) const;
};

/// Finds each value's range: in its known encoding, in the statistics, or at a value that holds the same numbers.
void look_up_ranges(Draft& draft);

/// Gives every node its precision and the reason for it.
void place_kernels(Draft& draft);

/// Gives quantizers to the activations of the static kernels, and decides which clamps they stand in for.
void assign_activations(Draft& draft);

/// Gives quantizers to the kernel's weights and bias.
void assign_weights(Draft& draft, Kernel& kernel);

/// Gives a table the codes of the layer whose weights it shares, so that they are stored once.
void tie_tables(Draft& draft);

/// Keeps the runtime from rewriting what was planned into something worse.
void add_guards(Draft& draft);

}  // namespace bitwright
