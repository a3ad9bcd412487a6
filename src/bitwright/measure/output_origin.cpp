#include "bitwright/measure/output_origin.h"

#include <algorithm>
#include <deque>
#include <set>

#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

std::vector<ValueId> computed_inputs(const Model& model, const Node& node) {
  std::vector<ValueId> inputs(node.inputs.begin() + (node.is("Where") ? 1 : 0), node.inputs.end());
  std::erase_if(inputs, [&](ValueId id) { return id == ValueId::none || model.constant(id); });
  return inputs;
}

/// Returns the value whose meaning the node passes on to `output`, if there is one.
ValueId passed_on(const Model& model, const Node& node, ValueId output) {
  static const std::set<std::string> passing{"Cast",
                                             "Dropout",
                                             "Resize",
                                             "Upsample",
                                             "Split",
                                             "ReduceMean",
                                             "GlobalAveragePool",
                                             "BatchNormalization",
                                             "QuantizeLinear",
                                             "DequantizeLinear"};
  if (node.is("If")) {
    const auto slot = std::ranges::find(node.outputs, output) - node.outputs.begin();
    return model[node.subgraphs().at(0)].outputs.at(slot).value;
  }
  // A table only gives the classes other names.
  if ((node.is("Gather") || node.op == "ArrayFeatureExtractor") && model.constant(node.input(0)) &&
      !is_float(model.constant(node.input(0))->type()))
    return node.input(1);
  if (has(node, Trait::type_agnostic) || passing.contains(node.op)) return node.input(0);
  const std::vector<ValueId> inputs = computed_inputs(model, node);
  return (has(node, Trait::arithmetic) || node.is("Where") || node.is("Concat")) && inputs.size() == 1 ? inputs[0]
                                                                                                       : ValueId::none;
}

bool is_selecting(const Model& model, const Node& node) {
  const auto holds_suppression = [&](GraphId graph) {
    return std::ranges::any_of(model.nodes(graph), [&](NodeId id) { return model[id].is("NonMaxSuppression"); });
  };
  return has(node, Trait::selects) || std::ranges::any_of(node.subgraphs(), holds_suppression);
}

/// Returns true if the value depends on the values of a float input or of a layer, and not only on shapes or masks.
bool follows_layer(const Model& model, NodeId start) {
  std::set<NodeId> seen{start};
  for (std::deque pending{start}; !pending.empty(); pending.pop_front()) {
    const Node& node = model[pending.front()];
    if (has(node, Trait::product) || has(node, Trait::recurrent)) return true;
    if (has(node, Trait::reads_shape)) continue;
    for (const ValueId input : model.dependencies(pending.front())) {
      if (input != ValueId::none && model[input].producer != NodeId::none && seen.insert(model[input].producer).second)
        pending.push_back(model[input].producer);
    }
  }
  return false;
}

/// Walks back from the output, nearest nodes first, and returns the first that passes the test.
NodeId nearest_node(const Model& model, ValueId output, bool crosses_layers, const auto& test) {
  std::set<ValueId> seen{output};
  for (std::deque pending{output}; !pending.empty(); pending.pop_front()) {
    const NodeId id = model[pending.front()].producer;
    if (id == NodeId::none) continue;
    const Node& node = model[id];
    if (test(id)) return id;
    const bool mixes_rows = has(node, Trait::product) || has(node, Trait::recurrent) ||
                            node.op.starts_with("Scatter") || node.op.ends_with("Normalization");
    if (has(node, Trait::reads_shape) || (mixes_rows && !crosses_layers)) continue;
    for (const ValueId input : model.dependencies(id)) {
      if (input != ValueId::none && seen.insert(input).second) pending.push_back(input);
    }
  }
  return NodeId::none;
}

}  // namespace

OutputOrigin origin_of(const Model& model, ValueId output) {
  OutputOrigin origin;
  for (ValueId id = output; id != ValueId::none && model[id].producer != NodeId::none;) {
    const Node& node = model[model[id].producer];
    origin.maker = &node;
    origin.is_averaged |= node.is("ReduceMean") || node.is("GlobalAveragePool");
    id = passed_on(model, node, id);
  }
  // A NonZero of a padding mask picks the same rows in every model.
  const auto selects = [&](NodeId id) { return is_selecting(model, model[id]) && follows_layer(model, id); };
  const auto suppresses = [&](NodeId id) {
    return model[id].is("NonMaxSuppression") && model[id].scope == GraphId::main;
  };
  origin.selector = nearest_node(model, output, false, suppresses);
  if (origin.selector == NodeId::none) origin.selector = nearest_node(model, output, false, selects);
  origin.earlier_selector =
      origin.selector != NodeId::none ? origin.selector : nearest_node(model, output, true, selects);
  const NodeId range =
      nearest_node(model, output, true, [&](NodeId id) { return model[id].is("Range") && follows_layer(model, id); });
  const auto rounds = [&](NodeId id) { return model[id].is("Ceil") || model[id].is("Round") || model[id].is("Floor"); };
  if (range != NodeId::none) origin.length_rounder = nearest_node(model, model[range].output(), false, rounds);
  origin.is_joined = origin.is("Concat") || origin.is("ScatterND") || origin.selector != NodeId::none;
  return origin;
}

std::vector<StandIn> stand_ins_at(const Model& model, NodeId id) {
  std::vector<StandIn> found;
  std::set<NodeId> seen;
  for (std::deque pending{id}; !pending.empty(); pending.pop_front()) {
    if (pending.front() == NodeId::none || !seen.insert(pending.front()).second) continue;
    const Node& node = model[pending.front()];
    if (node.scope != GraphId::main || has(node, Trait::reads_shape)) continue;
    // The other inputs of these are thresholds and counts, or the rows that are picked from.
    const int first = node.is("Compress") ? 1 : 0;
    const int last = node.is("TopK") ? 1 : node.is("NonMaxSuppression") ? 2 : static_cast<int>(node.inputs.size());
    for (int slot = first; slot < last; ++slot) {
      const ValueId input = node.input(slot);
      if (input == ValueId::none || model[input].producer == NodeId::none) continue;
      if (is_float(model[input].type.elem)) {
        found.push_back({model.label(pending.front()), node.op, slot, model[input].name});
      } else {
        pending.push_back(model[input].producer);
      }
    }
  }
  return found;
}

}  // namespace bitwright
