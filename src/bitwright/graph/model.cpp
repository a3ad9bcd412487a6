#include "bitwright/graph/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace bitwright {

ValueType ValueType::of(const Tensor& tensor) {
  const auto dims = transformed(tensor.shape(), [](auto extent) { return Dim{extent}; });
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

const std::string& Model::user_op(NodeId id) const {
  const Node& node = (*this)[id];
  return node.origins.empty() ? node.op : (*this)[node.origins[0]].op;
}

bool Model::encloses(GraphId outer, GraphId inner) const {
  while (inner != outer && inner != GraphId::main) inner = (*this)[(*this)[inner].owner].scope;
  return inner == outer;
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
  returned_by_.emplace(port.value, graph);
  edit(graph).graph.outputs.push_back(std::move(port));
}

void Model::retype_input(std::size_t index, ValueType type) {
  Port& port = edit(GraphId::main).graph.inputs.at(index);
  edit(port.value).type = type;
  port = {port.name, port.value, std::move(type)};
}

void Model::rename_input(std::size_t index, const std::string& name) {
  Port& port = edit(GraphId::main).graph.inputs.at(index);
  edit(port.value).name = name;
  port = {name, port.value, port.type};
}

void Model::retype_output(std::size_t index, ValueType type) {
  Port& port = edit(GraphId::main).graph.outputs.at(index);
  port = {port.name, port.value, std::move(type)};
}

void Model::set_graph_output(GraphId graph, std::size_t index, ValueId value) {
  --edit(std::exchange(edit(graph).graph.outputs.at(index).value, value)).output_count;
  ++edit(value).output_count;
  returned_by_.emplace(value, graph);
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
  for (const ValueId output : node.outputs) {
    if (output != ValueId::none) edit(output).producer = id;
  }
  for (const GraphId subgraph : node.subgraphs()) edit(subgraph).graph.owner = id;
  const std::vector<ValueId>& inputs = nodes_.emplace_back(std::move(node)).node.inputs;
  for (int slot = 0; slot < std::ssize(inputs); ++slot) add_use({id, slot}, inputs[slot]);
  link(id, after);
  return id;
}

void Model::add_use(Use use, ValueId value) {
  NodeEntry& entry = edit(use.node);
  entry.node.inputs[use.slot] = value;
  if (value == ValueId::none) return;
  entry.use_positions.resize(entry.node.inputs.size());
  entry.use_positions[use.slot] = edit(value).uses.size();
  edit(value).uses.push_back(use);
}

void Model::remove_use(Use use) {
  const ValueId value = (*this)[use.node].inputs[use.slot];
  if (value == ValueId::none) return;
  std::vector<Use>& uses = edit(value).uses;
  const std::size_t position = edit(use.node).use_positions[use.slot];
  uses[position] = uses.back();
  edit(uses.back().node).use_positions[uses.back().slot] = position;
  uses.pop_back();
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
  for (int slot = 0; slot < std::ssize(node.inputs); ++slot) remove_use({id, slot});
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

void Model::hoist(GraphId graph) {
  const NodeId owner = (*this)[graph].owner;
  const GraphId outer = (*this)[owner].scope;
  const auto move_out = [&](const std::vector<ValueId>& values) {
    for (const ValueId id : values) {
      if (id != ValueId::none && edit(id).scope == graph) edit(id).scope = outer;
    }
  };
  move_out(dependencies(owner));
  for (const NodeId id : nodes_of(graph)) {
    move_out((*this)[id].outputs);
    unlink(id);
    edit(id).node.scope = outer;
    link(id, edit(owner).previous);
  }
}

void Model::set_input(Use use, ValueId value) {
  auto& inputs = edit(use.node).node.inputs;
  if (use.slot >= std::ssize(inputs)) inputs.resize(use.slot + 1, ValueId::none);
  remove_use(use);
  add_use(use, value);
}

void Model::set_node_output(NodeId id, std::size_t slot, ValueId value) {
  auto& outputs = edit(id).node.outputs;
  if (slot >= outputs.size()) outputs.resize(slot + 1, ValueId::none);
  ValueId& output = outputs[slot];
  if (output != ValueId::none) edit(output).producer = NodeId::none;
  output = value;
  if (value != ValueId::none) edit(value).producer = id;
}

void Model::replace_uses(ValueId old, ValueId replacement, NodeId except) {
  if (old == replacement) return;
  for (const Use use : std::exchange(edit(old).uses, {})) add_use(use, use.node == except ? old : replacement);
  while (const auto entry = returned_by_.extract(old)) {
    const std::vector<Port>& ports = (*this)[entry.mapped()].outputs;
    for (std::size_t index = 0; index < ports.size(); ++index) {
      if (ports[index].value == old) set_graph_output(entry.mapped(), index, replacement);
    }
  }
}

void Model::pass_names_on(ValueId old, ValueId heir) {
  std::vector<std::string>& aliases = edit(heir).aliases;
  std::vector<std::string> more = std::move(edit(old).aliases);
  if (more.size() > aliases.size()) aliases.swap(more);
  std::ranges::move(more, back_inserter(aliases));
  if (edit(old).name != edit(heir).name) aliases.push_back(edit(old).name);
}

void Model::set_operator(NodeId id, std::string op, Attributes attributes) {
  edit(id).node.op = std::move(op);
  edit(id).node.attributes = std::move(attributes);
}

void Model::take_identity(NodeId id, NodeId predecessor) {
  Node& node = edit(id).node;
  Node& old = edit(predecessor).node;
  node.name = old.name;
  node.origins = contains(predecessor) ? old.origins : std::exchange(old.origins, {});
  node.carried = old.carried;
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

std::vector<std::size_t> port_order(const std::vector<Port>& a, const std::vector<Port>& b) {
  std::vector<std::size_t> order(a.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_permutation(a, b, {}, &Port::name, &Port::name)) return order;
  for (std::size_t i = 0; i < a.size(); ++i) order[i] = std::ranges::find(b, a[i].name, &Port::name) - b.begin();
  return order;
}

}  // namespace bitwright
