/// Quantizers that change precision together: one activation, and the weights of the kernels that read it.
#pragma once

#include <compare>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "bitwright/plan/plan.h"
#include "bitwright/plan/target.h"

namespace bitwright {

/// This is a node that reads a group's activation, as the user's model names it.
struct KernelOp {
  std::string name;
  std::string op;
  auto operator<=>(const KernelOp&) const = default;
};

/// It knows quantizers by the names of their tensors, so it holds for every plan of one graph. A bias follows from its
/// layer's other two, and is not listed.
class QuantizerGroup {
 public:
  QuantizerGroup(std::vector<std::string> inputs, std::vector<std::string> outputs, std::vector<std::string> weights,
                 std::vector<KernelOp> kernel_ops);

  /// Inputs are rounded as they are read, and outputs as they are written.
  const std::vector<std::string>& inputs() const { return inputs_; }
  const std::vector<std::string>& outputs() const { return outputs_; }
  const std::vector<std::string>& weights() const { return weights_; }
  const std::vector<KernelOp>& kernel_ops() const { return kernel_ops_; }
  /// Returns each name, after "input", "output" or "weight".
  std::vector<std::pair<std::string, std::string>> members() const;

  /// `plan` is one of the rewritten `model`. These throw `Error` for a model that lacks one of the names.
  std::vector<std::string> enabled(const Model& model, const Plan& plan) const;
  /// Returns the widths of its first activation quantizer and its first weight quantizer.
  Widths candidate(const Model& model, const Plan& plan) const;
  /// Encodes its ranges again, as the target would. Throws `Error` unless the widths are those of a static precision.
  void set_candidate(const Model& model, Plan& plan, const Widths& widths, const Target& target) const;

  auto operator<=>(const QuantizerGroup&) const = default;

 private:
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::vector<std::string> weights_;
  std::vector<KernelOp> kernel_ops_;
};

/// Returns a list such as "{a, p; w2}".
std::string to_string(const QuantizerGroup& group);

struct GroupExtent {
  /// These are an activation and what the `movers` make of it. Groups that share a weight become one.
  std::vector<ValueId> values;
  std::vector<NodeId> movers;
  std::vector<NodeId> kernels;
};

struct PlacedGroup {
  QuantizerGroup group;
  GroupExtent extent;
};

/// Returns the groups that have a quantizer in the plan: those of the inputs, the interior, and then the outputs.
std::vector<PlacedGroup> find_groups(const Model& model, const Plan& plan);

/// Returns the plan with everything outside the group in float.
[[nodiscard]] Plan only(const GroupExtent& extent, const Model& model, const Plan& plan);

}  // namespace bitwright

template <>
struct std::hash<bitwright::QuantizerGroup> {
  std::size_t operator()(const bitwright::QuantizerGroup& group) const {
    return std::hash<std::string>{}(to_string(group));
  }
};
