#include <onnx/defs/schema.h>

#include <algorithm>
#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/names.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/order.h"
#include "bitwright/onnx/proto.h"
#include "bitwright/onnx/upgrade.h"

namespace bitwright {
namespace {

constexpr std::int64_t oldest_opset = 7;

std::string standard_as_empty(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::string label_of(const onnx::NodeProto& node) {
  const auto output = std::ranges::find_if_not(node.output(), &std::string::empty);
  return node.name().empty() && output != node.output().end() ? *output : node.name();
}

template <class Repeated>
auto as_vector(const Repeated& items) {
  return std::vector(items.begin(), items.end());
}

/// The parts of a GraphProto that become nodes and values. What is left of it is only carried.
struct GraphParts {
  explicit GraphParts(onnx::GraphProto& graph) {
    parts.mutable_node()->Swap(graph.mutable_node());
    parts.mutable_input()->Swap(graph.mutable_input());
    parts.mutable_output()->Swap(graph.mutable_output());
    parts.mutable_value_info()->Swap(graph.mutable_value_info());
    parts.mutable_initializer()->Swap(graph.mutable_initializer());
    // A sparse initializer reads as a dense tensor, as the same Constant node does.
    for (auto& sparse : std::exchange(*graph.mutable_sparse_initializer(), {})) {
      auto& node = *parts.add_node();
      node.set_op_type("Constant");
      node.add_output(sparse.values().name());
      auto& attribute = *node.add_attribute();
      attribute.set_name("sparse_value");
      attribute.set_type(onnx::AttributeProto::SPARSE_TENSOR);
      *attribute.mutable_sparse_tensor() = std::move(sparse);
    }
    carried = graph.SerializeAsString();
  }

  onnx::GraphProto parts;
  std::string carried;
};

struct Scope {
  GraphId graph;
  const Scope* outer;
  std::unordered_map<std::string, ValueId> values;

  ValueId find(const std::string& name) const {
    const auto found = values.find(name);
    if (found != values.end()) return found->second;
    return outer ? outer->find(name) : ValueId::none;
  }
};

std::optional<Tensor> constant_of(const Node& node) {
  if (!node.is("Constant") || node.output() == ValueId::none) return std::nullopt;
  if (const auto* tensor = node.find<Tensor>("value")) return *tensor;
  if (const auto* number = node.find<float>("value_float")) return Tensor::scalar(*number);
  if (const auto* number = node.find<std::int64_t>("value_int")) return Tensor::scalar(*number);
  if (const auto* numbers = node.find<std::vector<float>>("value_floats")) return Tensor::list(*numbers);
  if (const auto* numbers = node.find<Ints>("value_ints")) return Tensor::list(*numbers);
  return std::nullopt;
}

Origin origin_of(const onnx::NodeProto& node) {
  std::map<std::string, std::string> metadata;
  for (const auto& entry : node.metadata_props()) metadata[entry.key()] = entry.value();
  const std::string path = path_from_torch_metadata(metadata["pkg.torch.onnx.name_scopes"], metadata["namespace"]);
  const std::string name = label_of(node);
  return {name, node.op_type(), path.empty() ? paths_from_name(name) : std::vector{path}};
}

bool refers_to_files(const onnx::AttributeProto& attribute) {
  const auto is_external = [](const onnx::TensorProto& tensor) {
    return tensor.data_location() == onnx::TensorProto::EXTERNAL;
  };
  const auto has_external = [&](const onnx::SparseTensorProto& sparse) {
    return is_external(sparse.values()) || is_external(sparse.indices());
  };
  return has_external(attribute.sparse_tensor()) || std::ranges::any_of(attribute.sparse_tensors(), has_external) ||
         std::ranges::any_of(attribute.tensors(), is_external);
}

class Importer {
 public:
  Importer(Model& model, TensorReader& tensors, Monitor& monitor)
      : model_(model), tensors_(tensors), monitor_(monitor) {}

  void import_graph(onnx::GraphProto& graph, Scope scope) {
    for (auto& tensor : *graph.mutable_initializer()) {
      scope.values[tensor.name()] = model_.add_constant(scope.graph, tensor.name(), tensors_.take(tensor));
    }
    import_inputs(graph, scope);
    // All values exist before any node reads one, since files are not always in running order.
    for (const auto& node : graph.node()) {
      for (const auto& output : node.output()) {
        if (!output.empty()) define(scope, output);
      }
    }
    for (const auto& declared : graph.value_info()) {
      const auto found = scope.values.find(declared.name());
      if (found == scope.values.end() || model_[found->second].type.elem != ElemType::undefined) continue;
      model_.set_type(found->second, read_type(declared.type()));
      model_.set_declaration(found->second, declared.SerializeAsString());
    }
    for (auto& node : *graph.mutable_node()) {
      within(fmt::format("node '{}'", label_of(node)), [&] { import_node(node, scope); });
    }
    for (const auto& output : graph.output()) {
      const ValueId value = scope.find(output.name());
      if (value == ValueId::none) fail("nothing computes the output '{}'; export the model again", output.name());
      if (model_[value].type.elem == ElemType::undefined) model_.set_type(value, read_type(output.type()));
      model_.add_output(scope.graph, port(output, value));
    }
    sort_topologically(model_, scope.graph);
  }

  /// Numbers the origins in running order, which is known only once every graph is sorted.
  void assign_origins() {
    NamePool names;
    std::set<NodeId> repeats;
    for (const NodeId id : model_.nodes()) {
      if (!names.try_take(origins_.at(id).name)) repeats.insert(id);
    }
    std::vector<std::string> renamed;
    for (const NodeId id : model_.nodes()) {
      model_.add_origins(id, {static_cast<OriginId>(model_.origins.size())});
      Origin& origin = model_.origins.emplace_back(origins_.at(id));
      if (!repeats.contains(id)) continue;
      // It keeps its paths, so a rule for the old name still selects it.
      if (std::ranges::count(origin.paths, origin.name) == 0) origin.paths.push_back(origin.name);
      origin.name = names.take(origin.name);
      if (model_[id].name.empty()) continue;
      model_.set_name(id, origin.name);
      renamed.push_back(origin.name);
    }
    if (!renamed.empty())
      monitor_.note(fmt::format("some nodes share a name, so the later ones are now {}", quoted_list(renamed, 3)));
  }

 private:
  static Port port(const onnx::ValueInfoProto& declared, ValueId value) {
    return {declared.name(), value, read_type(declared.type()), declared.SerializeAsString()};
  }

  ValueId define(Scope& scope, const std::string& name) {
    if (scope.values.contains(name)) fail("the value '{}' is defined twice; export the model again", name);
    return scope.values[name] = model_.add_value(scope.graph, name);
  }

  void import_inputs(const onnx::GraphProto& graph, Scope& scope) {
    std::size_t frozen = 0;
    for (const auto& input : graph.input()) {
      if (model_.constant(scope.values.contains(input.name()) ? scope.values[input.name()] : ValueId::none)) {
        ++frozen;
        continue;
      }
      const ValueId value = define(scope, input.name());
      model_.set_type(value, read_type(input.type()));
      model_.add_input(scope.graph, port(input, value));
    }
    if (frozen > 0 && scope.graph == GraphId::main) {
      monitor_.note(fmt::format("{} with a stored value became constant", counted(frozen, "input")));
    }
  }

  Attribute import_attribute(onnx::AttributeProto& attribute, const Scope& scope) {
    switch (attribute.type()) {
      case onnx::AttributeProto::INT: return attribute.i();
      case onnx::AttributeProto::FLOAT: return attribute.f();
      case onnx::AttributeProto::STRING: return attribute.s();
      case onnx::AttributeProto::INTS: return as_vector(attribute.ints());
      case onnx::AttributeProto::FLOATS: return as_vector(attribute.floats());
      case onnx::AttributeProto::STRINGS: return as_vector(attribute.strings());
      case onnx::AttributeProto::TENSOR: return tensors_.take(*attribute.mutable_t());
      case onnx::AttributeProto::GRAPH: {
        GraphParts graph(*attribute.mutable_g());
        const GraphId id = model_.add_graph(graph.carried);
        import_graph(graph.parts, {id, &scope});
        return id;
      }
      default: break;
    }
    // It is only carried, so nothing would check where the file is, or copy it.
    if (refers_to_files(attribute))
      fail("its sparse or listed tensor '{}' is in another file; save the model with such tensors inside it",
           attribute.name());
    return OpaqueAttribute{attribute.SerializeAsString()};
  }

  /// Later passes rely on a standard node having the inputs and attributes of its schema.
  void verify_signature(const onnx::NodeProto& node) const {
    if (!node.domain().empty() || model_.opset() > newest_known_opset()) return;
    const auto* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(model_.opset()), "");
    if (model_.opset() < oldest_opset &&
        (!schema || schema != onnx::OpSchemaRegistry::Schema(node.op_type(), int{oldest_opset}, "")))
      fail("its opset is {}, and the oldest supported is {}; export it with a newer one", model_.opset(), oldest_opset);
    try {
      if (schema && !schema->Deprecated()) schema->Verify(node);
    } catch (const std::runtime_error& error) {
      // A recent operator is only carried, and later releases of ONNX may have added to it.
      const bool is_recent = !onnx::OpSchemaRegistry::Schema(node.op_type(), int{newest_upgrade_opset}, "");
      if (is_recent && data_slots({node.op_type(), {static_cast<ValueId>(0)}}).empty()) return;
      fail("not a valid {} of opset {} ({}); export the model again", node.op_type(), model_.opset(), error.what());
    }
  }

  void import_node(onnx::NodeProto& proto, const Scope& scope) {
    proto.set_domain(standard_as_empty(proto.domain()));
    verify_signature(proto);
    Node node{.op = proto.op_type(), .name = proto.name(), .domain = proto.domain()};
    for (const auto& input : proto.input()) {
      node.inputs.push_back(input.empty() ? ValueId::none : scope.find(input));
      if (!input.empty() && node.inputs.back() == ValueId::none) {
        fail("it reads '{}', which nothing defines; export the model again", input);
      }
    }
    for (const auto& output : proto.output())
      node.outputs.push_back(output.empty() ? ValueId::none : scope.find(output));
    // Every stage takes a layer's first output for its result.
    if (has(node, Trait::recurrent) && !node.outputs.empty() && node.output() == ValueId::none)
      node.outputs[0] = model_.add_value(scope.graph, label_of(proto) + "_sequence");
    for (auto& attribute : *proto.mutable_attribute()) {
      if (node.attributes.contains(attribute.name()))
        fail("it has two '{}' attributes; export it again", attribute.name());
      node.attributes[attribute.name()] = import_attribute(attribute, scope);
    }
    if (auto constant = constant_of(node)) return model_.set_constant(node.output(), *std::move(constant));

    Origin origin = origin_of(proto);
    proto.clear_input();
    proto.clear_output();
    proto.clear_attribute();
    proto.clear_name();
    proto.clear_op_type();
    proto.clear_domain();
    node.carried = proto.SerializeAsString();
    origins_[model_.append(scope.graph, std::move(node))] = std::move(origin);
  }

  Model& model_;
  TensorReader& tensors_;
  Monitor& monitor_;
  std::unordered_map<NodeId, Origin> origins_;
};

}  // namespace

Node import_lone_node(const onnx::NodeProto& proto) {
  Node node{.op = proto.op_type(), .domain = standard_as_empty(proto.domain())};
  for (const auto& attribute : proto.attribute()) {
    if (attribute.has_g() || !attribute.graphs().empty())
      fail("its attribute '{}' is a graph, which cannot be copied; use an operator without one", attribute.name());
    node.attributes[attribute.name()] = OpaqueAttribute{attribute.SerializeAsString()};
  }
  return node;
}

Model import_model(onnx::ModelProto& proto, TensorReader& tensors, Monitor& monitor) {
  require_within_limits(proto);
  inline_functions(proto);
  std::ranges::for_each(*proto.mutable_graph()->mutable_node(), import_clipped_lstm);
  GraphParts graph(*proto.mutable_graph());
  Model model(graph.carried);
  model.ir_version = proto.ir_version();
  for (const auto& entry : proto.opset_import())
    model.opsets.emplace(standard_as_empty(entry.domain()), entry.version());
  const auto is_standard = [](const onnx::NodeProto& node) { return standard_as_empty(node.domain()).empty(); };
  if (std::ranges::any_of(graph.parts.node(), is_standard) && !model.opsets.contains(""))
    fail("it names no opset, so it may be cut short; download or export it again");
  proto.clear_graph();
  proto.clear_opset_import();
  model.carried = proto.SerializeAsString();

  Importer importer(model, tensors, monitor);
  importer.import_graph(graph.parts, {GraphId::main, nullptr});
  // An older model has come this far only if none of its operators has changed since.
  if (model.opsets.contains("")) model.opsets[""] = std::max(model.opset(), oldest_opset);
  importer.assign_origins();
  return model;
}

}  // namespace bitwright
