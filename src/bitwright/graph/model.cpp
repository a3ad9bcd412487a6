#include "bitwright/graph/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace bitwright {

ValueType ValueType::of(const Tensor& tensor) {
  std::vector<Dim> dims;
  dims.reserve(tensor.shape().size());
  for (const auto extent : tensor.shape()) dims.push_back({extent});
  return {tensor.type(), dims};
}

std::optional<Shape> ValueType::fixed_shape() const {
  if (!dims || !std::ranges::all_of(*dims, &Dim::fixed)) return std::nullopt;
  Shape shape;
  for (const Dim& dim : *dims) shape.push_back(dim.size);
  return shape;
}

std::string to_string(const ValueType& type) {
  if (type.elem == ElemType::undefined) return "not a tensor";
  if (!type.dims) return to_string(type.elem) + " of any shape";
  std::vector<std::string> extents;
  for (const Dim& dim : *type.dims) {
    extents.push_back(dim.fixed() ? std::to_string(dim.size) : dim.symbol.empty() ? "?" : dim.symbol);
  }
  return fmt::format("{}[{}]", to_string(type.elem), fmt::join(extents, ","));
}

std::vector<GraphId> Node::subgraphs() const {
  std::vector<GraphId> graphs;
  for (const auto& [key, attribute] : attributes) {
    if (const auto* graph = std::get_if<GraphId>(&attribute)) graphs.push_back(*graph);
  }
  return graphs;
}

Model::Model(std::string graph_fields) { add_graph(std::move(graph_fields)); }

std::int64_t Model::opset() const {
  const auto found = opsets.find("");
  return found == opsets.end() ? 0 : found->second;
}

std::vector<NodeId> Model::nodes_of(GraphId graph) const {
  std::vector<NodeId> order;
  for (NodeId id = graphs_.at(static_cast<std::size_t>(graph)).first; id != NodeId::none;
       id = nodes_[static_cast<std::size_t>(id)].next) {
    order.push_back(id);
  }
  return order;
}

std::vector<NodeId> Model::nodes(GraphId graph) const {
  std::vector<NodeId> order;
  for (const NodeId id : nodes_of(graph)) {
    for (const GraphId subgraph : (*this)[id].subgraphs()) std::ranges::copy(nodes(subgraph), back_inserter(order));
    order.push_back(id);
  }
  return order;
}

std::vector<GraphId> Model::graphs() const {
  std::vector<GraphId> all{GraphId::main};
  for (const NodeId id : nodes()) std::ranges::copy((*this)[id].subgraphs(), back_inserter(all));
  return all;
}

std::vector<ValueId> Model::dependencies(NodeId id) const {
  std::vector<ValueId> read = (*this)[id].inputs;
  std::erase(read, ValueId::none);
  for (const GraphId subgraph : (*this)[id].subgraphs()) {
    for (const NodeId inner : nodes_of(subgraph)) std::ranges::copy(dependencies(inner), back_inserter(read));
    for (const Port& port : (*this)[subgraph].outputs) read.push_back(port.value);
  }
  return read;
}

const Tensor* Model::constant(ValueId id) const {
  if (id == ValueId::none) return nullptr;
  const auto& tensor = (*this)[id].constant;
  return tensor ? &*tensor : nullptr;
}

NodeId Model::sole_consumer(ValueId id) const {
  if (id == ValueId::none) return NodeId::none;
  const Value& value = (*this)[id];
  const bool sole = value.uses.size() == 1 && value.output_count == 0;
  return sole && (*this)[value.uses[0].node].scope == value.scope ? value.uses[0].node : NodeId::none;
}

std::string Model::label(NodeId id) const {
  const Node& node = (*this)[id];
  if (!node.origins.empty()) return (*this)[node.origins[0]].name;
  return node.name.empty() && node.output() != ValueId::none ? (*this)[node.output()].name : node.name;
}

GraphId Model::add_graph(std::string carried_fields) {
  graphs_.push_back({.graph = {.carried = std::move(carried_fields)}});
  return static_cast<GraphId>(graphs_.size() - 1);
}

ValueId Model::add_value(GraphId scope, std::string name, ValueType type) {
  values_.push_back({.name = std::move(name), .scope = scope, .type = std::move(type)});
  return static_cast<ValueId>(values_.size() - 1);
}

ValueId Model::add_constant(GraphId scope, std::string name, Tensor tensor) {
  const ValueId id = add_value(scope, std::move(name));
  set_constant(id, std::move(tensor));
  return id;
}

void Model::add_input(GraphId graph, Port port) { edit(graph).graph.inputs.push_back(std::move(port)); }

void Model::add_output(GraphId graph, Port port) {
  ++edit(port.value).output_count;
  edit(graph).graph.outputs.push_back(std::move(port));
}

NodeId Model::append(GraphId graph, Node node) { return add_node(graph, edit(graph).last, std::move(node)); }

NodeId Model::insert_before(NodeId anchor, Node node) {
  return add_node((*this)[anchor].scope, edit(anchor).previous, std::move(node));
}

NodeId Model::insert_after(NodeId anchor, Node node) {
  return add_node((*this)[anchor].scope, anchor, std::move(node));
}

NodeId Model::insert_after_definition(ValueId value, Node node) {
  return add_node((*this)[value].scope, (*this)[value].producer, std::move(node));
}

NodeId Model::add_node(GraphId graph, NodeId after, Node node) {
  const auto id = static_cast<NodeId>(nodes_.size());
  node.scope = graph;
  for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
    if (node.inputs[slot] != ValueId::none) edit(node.inputs[slot]).uses.push_back({id, slot});
  }
  for (const ValueId output : node.outputs) {
    if (output != ValueId::none) edit(output).producer = id;
  }
  for (const GraphId subgraph : node.subgraphs()) edit(subgraph).graph.owner = id;
  nodes_.push_back({std::move(node)});
  link(id, after);
  return id;
}

void Model::link(NodeId id, NodeId after) {
  NodeEntry& entry = edit(id);
  GraphEntry& graph = edit(entry.node.scope);
  entry.previous = after;
  entry.next = std::exchange(after == NodeId::none ? graph.first : edit(after).next, id);
  (entry.next == NodeId::none ? graph.last : edit(entry.next).previous) = id;
  entry.linked = true;
}

void Model::unlink(NodeId id) {
  NodeEntry& entry = edit(id);
  GraphEntry& graph = edit(entry.node.scope);
  (entry.previous == NodeId::none ? graph.first : edit(entry.previous).next) = entry.next;
  (entry.next == NodeId::none ? graph.last : edit(entry.next).previous) = entry.previous;
  entry.linked = false;
}

void Model::remove(NodeId id) {
  const Node& node = (*this)[id];
  for (const GraphId subgraph : node.subgraphs()) {
    for (const NodeId inner : nodes_of(subgraph)) remove(inner);
    for (const Port& port : std::exchange(edit(subgraph).graph.outputs, {})) --edit(port.value).output_count;
  }
  for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
    if (node.inputs[slot] != ValueId::none) std::erase(edit(node.inputs[slot]).uses, Use{id, slot});
  }
  for (const ValueId output : node.outputs) {
    if (output != ValueId::none && edit(output).producer == id) edit(output).producer = NodeId::none;
  }
  unlink(id);
}

void Model::reorder(GraphId graph, const std::vector<NodeId>& order) {
  for (const NodeId id : order) {
    unlink(id);
    link(id, edit(graph).last);
  }
}

void Model::set_input(Use use, ValueId value) {
  auto& inputs = edit(use.node).node.inputs;
  if (use.slot >= std::ssize(inputs)) inputs.resize(use.slot + 1, ValueId::none);
  if (inputs[use.slot] != ValueId::none) std::erase(edit(inputs[use.slot]).uses, use);
  inputs[use.slot] = value;
  if (value != ValueId::none) edit(value).uses.push_back(use);
}

void Model::set_node_output(NodeId id, std::size_t slot, ValueId value) {
  ValueId& output = edit(id).node.outputs.at(slot);
  if (output != ValueId::none) edit(output).producer = NodeId::none;
  output = value;
  if (value != ValueId::none) edit(value).producer = id;
}

void Model::replace_uses(ValueId old, ValueId replacement, NodeId except) {
  for (const Use use : std::exchange(edit(old).uses, {})) {
    const ValueId read = use.node == except ? old : replacement;
    edit(use.node).node.inputs[use.slot] = read;
    edit(read).uses.push_back(use);
  }
  if (edit(old).output_count == 0) return;
  for (GraphEntry& entry : graphs_) {
    for (Port& port : entry.graph.outputs) {
      if (port.value == old) port.value = replacement;
    }
  }
  edit(replacement).output_count += std::exchange(edit(old).output_count, 0);
}

void Model::set_operator(NodeId id, std::string op, Attributes attributes) {
  edit(id).node.op = std::move(op);
  edit(id).node.attributes = std::move(attributes);
}

void Model::take_identity(NodeId id, NodeId predecessor) {
  Node& node = edit(id).node;
  node.name = (*this)[predecessor].name;
  node.origins = (*this)[predecessor].origins;
  node.carried = (*this)[predecessor].carried;
}

void Model::add_origins(NodeId id, const std::vector<OriginId>& more) {
  std::ranges::copy(more, back_inserter(edit(id).node.origins));
}

void Model::restart_origins() {
  std::vector<Origin> restarted;
  for (const NodeId id : nodes()) {
    Node& node = edit(id).node;
    restarted.push_back(
        {label(id), node.op, node.origins.empty() ? paths_from_name(label(id)) : (*this)[node.origins[0]].paths});
    node.origins = {static_cast<OriginId>(restarted.size() - 1)};
  }
  origins = std::move(restarted);
}

void Model::set_constant(ValueId id, Tensor tensor) {
  Value& value = edit(id);
  value.type = ValueType::of(tensor);
  value.constant = std::move(tensor);
  value.producer = NodeId::none;
  value.declaration.clear();
}

void Model::drop_if_unused(ValueId id) {
  if (!edit(id).used()) edit(id).constant.reset();
}

}  // namespace bitwright
