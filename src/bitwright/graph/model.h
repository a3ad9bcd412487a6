/// An ONNX model as plain, copyable data. Copies share their weights.
#pragma once

#include <compare>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/core/files.h"
#include "bitwright/graph/attributes.h"
#include "bitwright/graph/origin.h"
#include "bitwright/graph/source.h"

namespace bitwright {

struct Dim {
  /// Negative where it is not fixed.
  std::int64_t size = -1;
  std::string symbol;

  bool fixed() const { return size >= 0; }
  bool operator==(const Dim&) const = default;
};

/// What is known of a tensor's type. Sequences, maps and optionals have an undefined element type.
struct ValueType {
  ElemType elem = ElemType::undefined;
  std::optional<std::vector<Dim>> dims;

  static ValueType of(const Tensor& tensor);
  /// The shape, if every dimension is fixed.
  std::optional<Shape> fixed_shape() const;
};

/// "float32[batch,3,?,?]".
std::string to_string(const ValueType& type);

/// One input slot of one node.
struct Use {
  NodeId node = NodeId::none;
  int slot = 0;
  auto operator<=>(const Use&) const = default;
};

struct Value {
  /// A label: saving makes names unique.
  std::string name;
  GraphId scope = GraphId::main;
  ValueType type;
  std::optional<Tensor> constant;
  NodeId producer = NodeId::none;
  /// In any scope.
  std::vector<Use> uses;
  /// How many outputs of graphs, in any scope, are this value.
  int output_count = 0;
  /// The file's ValueInfoProto for it, if it had one.
  std::string declaration;
  /// The names of the values that rewrites replaced by this one.
  std::vector<std::string> aliases;

  bool used() const { return !uses.empty() || output_count > 0; }
};

struct Node {
  std::string op;
  /// `ValueId::none` stands for an optional input or output that is left out.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  std::string name;
  /// Empty for standard operators.
  std::string domain;
  /// The user's nodes that this one stands for, its own first. Empty for a node that we added.
  std::vector<OriginId> origins;
  /// A NodeProto with the fields that are only carried: documentation, metadata, and whatever is newer than us.
  std::string carried;
  GraphId scope = GraphId::main;

  /// Whether this is the standard operator of that name.
  bool is(std::string_view standard_op) const { return domain.empty() && op == standard_op; }
  ValueId input(std::size_t slot) const { return slot < inputs.size() ? inputs[slot] : ValueId::none; }
  ValueId output() const { return outputs.empty() ? ValueId::none : outputs[0]; }
  std::vector<GraphId> subgraphs() const;

  /// Null if the attribute is absent or of another type.
  template <class T>
  const T* find(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }

  template <class T>
  T get(std::string_view attribute, const T& otherwise) const {
    const T* found = find<T>(attribute);
    return found ? *found : otherwise;
  }

  std::int64_t get_int(std::string_view attribute, std::int64_t otherwise = 0) const {
    return get(attribute, otherwise);
  }
};

/// An input or output of a graph. It keeps its name and declared type whichever value flows through it.
struct Port {
  std::string name;
  ValueId value = ValueId::none;
  ValueType type;
  /// The file's ValueInfoProto; empty for a port that we added.
  std::string declaration;
};

/// For each port of `a`, the position of its counterpart in `b`, which has as many.
std::vector<std::size_t> port_order(const std::vector<Port>& a, const std::vector<Port>& b);

struct Graph {
  /// The node that holds this sub-graph as an attribute.
  NodeId owner = NodeId::none;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// A GraphProto with the fields that are only carried.
  std::string carried;
};

/// Nodes stay in an order in which they can run, and values know their uses; so edits go through the methods.
/// References stay valid while the model grows.
class Model {
 public:
  Model() : Model(std::string()) {}
  /// An empty main graph, with these carried fields.
  explicit Model(std::string graph_fields);

  std::int64_t ir_version = 8;
  /// By domain; the standard one is "".
  std::map<std::string, std::int64_t> opsets;
  /// A ModelProto with the fields that are only carried.
  std::string carried;
  Source source;
  /// In the order in which the user's model ran them.
  std::vector<Origin> origins;

  const Node& operator[](NodeId id) const { return nodes_.at(static_cast<std::size_t>(id)).node; }
  const Value& operator[](ValueId id) const { return values_.at(static_cast<std::size_t>(id)); }
  const Graph& operator[](GraphId id) const { return graphs_.at(static_cast<std::size_t>(id)).graph; }
  const Origin& operator[](OriginId id) const { return origins.at(static_cast<std::size_t>(id)); }

  std::int64_t opset() const;
  const std::vector<Port>& inputs() const { return (*this)[GraphId::main].inputs; }
  const std::vector<Port>& outputs() const { return (*this)[GraphId::main].outputs; }
  std::size_t value_count() const { return values_.size(); }
  /// Whether the id was ever one of this model's, as opposed to a later copy's.
  bool holds(NodeId id) const { return static_cast<std::size_t>(id) < nodes_.size(); }
  bool contains(NodeId id) const { return nodes_.at(static_cast<std::size_t>(id)).linked; }

  /// The nodes of one graph, in order.
  std::vector<NodeId> nodes_of(GraphId graph) const;
  /// The nodes of a graph and of all graphs within it, in order; a sub-graph's come before their owner.
  std::vector<NodeId> nodes(GraphId graph = GraphId::main) const;
  /// The main graph and every live sub-graph.
  std::vector<GraphId> graphs() const;
  /// What a node reads: its inputs, and whatever its sub-graphs read or return.
  std::vector<ValueId> dependencies(NodeId id) const;

  /// Null unless the value is there and is a constant.
  const Tensor* constant(ValueId id) const;
  /// The one node that reads the value, if it is in the same graph, reads it once, and the value is no output.
  NodeId sole_consumer(ValueId id) const;
  /// The name that the user knows a node by.
  std::string label(NodeId id) const;
  /// The operator that the user knows a node by.
  const std::string& user_op(NodeId id) const;
  /// Whether the nodes of `inner` can read the values of `outer`.
  bool encloses(GraphId outer, GraphId inner) const;

  GraphId add_graph(std::string carried_fields);
  ValueId add_value(GraphId scope, std::string name, ValueType type = {});
  ValueId add_constant(GraphId scope, std::string name, Tensor tensor);
  void add_input(GraphId graph, Port port);
  void add_output(GraphId graph, Port port);
  /// Changes what an input or output of the main graph declares.
  void retype_input(std::size_t index, ValueType type);
  void retype_output(std::size_t index, ValueType type);
  void rename_input(std::size_t index, const std::string& name);
  void set_graph_output(GraphId graph, std::size_t index, ValueId value);

  /// Each makes the node the producer of its outputs.
  NodeId append(GraphId graph, Node node);
  NodeId insert_before(NodeId anchor, Node node);
  NodeId insert_after(NodeId anchor, Node node);
  /// Right after the value's producer or, if it has none, first in its graph.
  NodeId insert_after_definition(ValueId value, Node node);
  /// Removes the node and its sub-graphs.
  void remove(NodeId id);
  /// Puts a graph's nodes in `order`.
  void reorder(GraphId graph, const std::vector<NodeId>& order);
  /// Moves the nodes and constants of a sub-graph without inputs into its owner's graph, before the owner.
  void hoist(GraphId graph);

  void set_input(Use use, ValueId value);
  void set_node_output(NodeId id, std::size_t slot, ValueId value);
  /// Redirects the uses of `old`, graph outputs included, but for those of `except`.
  void replace_uses(ValueId old, ValueId replacement, NodeId except = NodeId::none);
  void set_operator(NodeId id, std::string op, Attributes attributes);
  /// Gives a node the name, metadata and origins of the one that it replaces. One that is removed gives them up.
  void take_identity(NodeId id, NodeId predecessor);
  void add_origins(NodeId id, const std::vector<OriginId>& more);
  /// Makes each node its own origin, as it would be once the model is saved and loaded.
  void restart_origins();

  void set_name(NodeId id, std::string name) { edit(id).node.name = std::move(name); }
  void set_name(ValueId id, std::string name) { edit(id).name = std::move(name); }
  /// `heir` will also be known by the names of `old`.
  void pass_names_on(ValueId old, ValueId heir);
  void set_type(ValueId id, ValueType type) { edit(id).type = std::move(type); }
  void set_declaration(ValueId id, std::string declaration) { edit(id).declaration = std::move(declaration); }
  /// The value no longer has a producer.
  void set_constant(ValueId id, Tensor tensor);
  /// Frees a constant that nothing reads.
  void drop_if_unused(ValueId id);

 private:
  struct NodeEntry {
    Node node;
    NodeId previous = NodeId::none;
    NodeId next = NodeId::none;
    bool linked = false;
    /// Where each input's use is in its value's list, so that a value with many readers loses one quickly.
    std::vector<std::size_t> use_positions;
  };
  struct GraphEntry {
    Graph graph;
    NodeId first = NodeId::none;
    NodeId last = NodeId::none;
  };

  Value& edit(ValueId id) { return values_.at(static_cast<std::size_t>(id)); }
  NodeEntry& edit(NodeId id) { return nodes_.at(static_cast<std::size_t>(id)); }
  GraphEntry& edit(GraphId id) { return graphs_.at(static_cast<std::size_t>(id)); }

  NodeId add_node(GraphId graph, NodeId after, Node node);
  void link(NodeId id, NodeId after);
  void unlink(NodeId id);
  void add_use(Use use, ValueId value);
  void remove_use(Use use);

  std::deque<NodeEntry> nodes_;
  std::deque<Value> values_;
  std::deque<GraphEntry> graphs_;
  /// The graphs that return a value, or once did.
  std::multimap<ValueId, GraphId> returned_by_;
};

}  // namespace bitwright
