#include <algorithm>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

bool lets_transposes_through(const Node& node) { return has(node, Trait::elementwise) || node.is("Concat"); }

/// Whether a Transpose after this node would soon meet another.
bool leads_to_transpose(const Model& model, NodeId id) {
  constexpr std::size_t most_nodes = 32;
  std::vector<NodeId> reached{id};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    for (const Use use : model[model[reached[i]].output()].uses) {
      if (model[use.node].is("Transpose")) return true;
      if (reached.size() == most_nodes) break;
      if (lets_transposes_through(model[use.node]) && std::ranges::count(reached, use.node) == 0)
        reached.push_back(use.node);
    }
  }
  return false;
}

/// Whether the node could then join the layer before the Transpose.
bool meets_layer(const Model& model, const Node& node, NodeId transpose) {
  const ValueId source = model[transpose].input(0);
  return is_interior(model, source) && as_layer(model, model[model[source].producer]) &&
         (clamp_bounds(model, node) || Affine::of(model, node));
}

/// The node's operand as it is before the Transpose; none if it cannot be had.
ValueId untransposed(const Rewriter& rewriter, Change& change, Use use, const Ints& order) {
  const Model& model = rewriter.model();
  const ValueId id = model[use.node].input(use.slot);
  if (const NodeId transpose = made_by(model, id, "Transpose"); transpose != NodeId::none)
    return permutation_of(model, model[transpose]) == order ? model[transpose].input(0) : ValueId::none;
  const Tensor* constant = model.constant(id);
  const auto record = rewriter.records().read(use);
  if (!constant || constant->rank() > std::ssize(order) || !is_numeric(constant->type())) return ValueId::none;
  if (constant->size() == 1) return id;
  if (record && rewriter.records().plan[*record].encoding.axis) return ValueId::none;
  Shape shape = constant->shape();
  shape.insert(shape.begin(), order.size() - shape.size(), 1);
  return change.add_constant(model[id].name, transposed(constant->reshaped(shape), inverse(order)));
}

Rewrite match_sink_transposes(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  std::vector<NodeId> transposes;
  for (const ValueId input : node.inputs) {
    const NodeId transpose = interior(model, input, "Transpose");
    if (transpose != NodeId::none && std::ranges::count(transposes, transpose) == 0) transposes.push_back(transpose);
  }
  if (transposes.empty() || !lets_transposes_through(node)) return no_match;
  const auto order = permutation_of(model, model[transposes[0]]);
  if (!order || (transposes.size() == 1 && !meets_layer(model, node, transposes[0]) && !leads_to_transpose(model, id)))
    return no_match;
  if (transposes.size() == 1 && !node.is("Concat") && node.inputs.size() > 1 &&
      !same_shape(model, model[transposes[0]].output(), node.output()))
    return Decline{"the Transpose would move more elements"};

  Change change(model);
  std::vector<ValueId> inputs = node.inputs;
  for (int slot = 0; slot < std::ssize(inputs); ++slot) {
    if (inputs[slot] == ValueId::none) continue;
    inputs[slot] = untransposed(rewriter, change, {id, slot}, *order);
    if (inputs[slot] == ValueId::none) return Decline{"its operands are not all transposed alike"};
  }
  Attributes attributes = node.attributes;
  if (node.is("Concat")) {
    const std::int64_t axis = node.get_int("axis");
    if (axis < -std::ssize(*order) || axis >= std::ssize(*order)) return no_match;
    attributes["axis"] = (*order)[axis < 0 ? axis + std::ssize(*order) : axis];
  }
  const ValueId result = change.add(node.op, inputs, attributes, id);
  change.replace(node.output(), change.add("Transpose", {result}, {{"perm", *order}}, transposes[0]));
  return change;
}

}  // namespace

Pass sink_transposes() {
  return {
      "sink-transposes",
      "Moves a Transpose below elementwise operators and Concat, where it meets another or frees a layer's activation",
      at_each({}, match_sink_transposes)};
}

}  // namespace bitwright
