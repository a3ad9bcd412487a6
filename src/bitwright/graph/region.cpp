#include "bitwright/graph/region.h"

#include <algorithm>
#include <functional>
#include <string>
#include <unordered_map>

namespace bitwright {

namespace {

class RegionCutter {
 public:
  explicit RegionCutter(const Model& model) : model_(model) {
    cut_.ir_version = model.ir_version;
    cut_.opsets = model.opsets;
    cut_.source.name = model.source.name;
  }

  void add_node(NodeId id, GraphId scope) {
    Node node = model_[id];
    node.origins.clear();
    for (ValueId& input : node.inputs) input = read(input);
    for (auto& [name, attribute] : node.attributes) {
      if (auto* graph = std::get_if<GraphId>(&attribute)) *graph = add_graph(*graph);
    }
    for (ValueId& output : node.outputs) {
      if (output != ValueId::none) output = define(output, scope);
    }
    cut_.append(scope, std::move(node));
  }

  Region finish(std::span<const ValueId> outputs) && {
    for (const ValueId id : outputs)
      cut_.add_output(GraphId::main,
                      {"output" + std::to_string(cut_.outputs().size()), read(id), {model_[id].type.elem}});
    return {std::move(cut_), std::move(inputs_)};
  }

 private:
  ValueId define(ValueId id, GraphId scope) {
    return inside_[id] = cut_.add_value(scope, model_[id].name, model_[id].type);
  }

  ValueId read(ValueId id) {
    if (inside_.contains(id)) return inside_.at(id);
    const ValueId own = define(id, GraphId::main);
    if (const Tensor* constant = model_.constant(id)) {
      cut_.set_constant(own, *constant);
    } else {
      cut_.add_input(GraphId::main, {"input" + std::to_string(inputs_.size()), own, {model_[id].type.elem}});
      inputs_.push_back(id);
    }
    return own;
  }

  GraphId add_graph(GraphId graph) {
    const GraphId own = cut_.add_graph(model_[graph].carried);
    for (const Port& port : model_[graph].inputs) cut_.add_input(own, {port.name, define(port.value, own), port.type});
    for (const NodeId id : model_.nodes_of(graph)) add_node(id, own);
    for (const Port& port : model_[graph].outputs) cut_.add_output(own, {port.name, read(port.value), port.type});
    return own;
  }

  const Model& model_;
  Model cut_;
  std::vector<ValueId> inputs_;
  std::unordered_map<ValueId, ValueId> inside_{{ValueId::none, ValueId::none}};
};

}  // namespace

Region cut_region(const Model& model, std::span<const NodeId> nodes, std::span<const ValueId> outputs) {
  RegionCutter cutter(model);
  for (const NodeId id : nodes) cutter.add_node(id, GraphId::main);
  return std::move(cutter).finish(outputs);
}

std::optional<std::vector<NodeId>> nodes_between(const Model& model, std::span<const ValueId> inputs, ValueId output) {
  constexpr int most_nodes = 256;
  std::vector<NodeId> nodes;
  int visits = 0;
  const std::function<bool(ValueId)> reach = [&](ValueId id) {
    if (id == ValueId::none || model.constant(id) || std::ranges::count(inputs, id) > 0) return true;
    const NodeId producer = model[id].producer;
    if (std::ranges::count(nodes, producer) > 0) return true;
    if (producer == NodeId::none || ++visits > most_nodes || !model[producer].subgraphs().empty() ||
        !std::ranges::all_of(model[producer].inputs, reach))
      return false;
    nodes.push_back(producer);
    return true;
  };
  return reach(output) && !nodes.empty() ? std::optional(nodes) : std::nullopt;
}

}  // namespace bitwright
