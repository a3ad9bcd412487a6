#include <algorithm>
#include <set>
#include <stdexcept>

#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

/// From this version on, an initializer need not be listed as an input.
constexpr std::int64_t least_ir_version = 4;

void restore(google::protobuf::MessageLite& message, const std::string& carried) {
  if (!message.ParseFromString(carried)) throw std::logic_error("carried fields do not parse");
}

template <class T>
onnx::AttributeProto::AttributeType set(onnx::AttributeProto& attribute, const T& content) {
  using Proto = onnx::AttributeProto;
  if constexpr (std::is_same_v<T, std::int64_t>) {
    attribute.set_i(content);
    return Proto::INT;
  } else if constexpr (std::is_same_v<T, float>) {
    attribute.set_f(content);
    return Proto::FLOAT;
  } else if constexpr (std::is_same_v<T, std::string>) {
    attribute.set_s(content);
    return Proto::STRING;
  } else if constexpr (std::is_same_v<T, Ints>) {
    attribute.mutable_ints()->Assign(content.begin(), content.end());
    return Proto::INTS;
  } else if constexpr (std::is_same_v<T, std::vector<float>>) {
    attribute.mutable_floats()->Assign(content.begin(), content.end());
    return Proto::FLOATS;
  } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    attribute.mutable_strings()->Assign(content.begin(), content.end());
    return Proto::STRINGS;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    fill_tensor(content, *attribute.mutable_t());
    return Proto::TENSOR;
  } else if constexpr (std::is_same_v<T, GraphId>) {
    return Proto::GRAPH;
  } else {
    restore(attribute, content.bytes);
    return attribute.type();
  }
}

class Exporter {
 public:
  Exporter(const Model& model, const ExportOptions& options, Exported& result)
      : model_(model), options_(options), result_(result) {
    for (const auto& [id, name] : result.names.of) {
      if (model.constant(id)) constants_[model[id].scope].insert(id);
      value_names_.insert(name);
    }
    for (const NodeId id : model.nodes()) {
      if (!model[id].name.empty()) node_names_[id] = pool_.take(model[id].name);
    }
    // The user knows a node without a name by its first output, and rules for the written model name it so too.
    for (const NodeId id : model.nodes()) {
      if (!node_names_.contains(id) && !model.label(id).empty() && pool_.try_take(model.label(id)))
        node_names_[id] = model.label(id);
    }
  }

  void write(GraphId id, onnx::GraphProto& graph) {
    restore(graph, model_[id].carried);
    if (graph.name().empty()) graph.set_name("main");
    for (const Port& port : model_[id].inputs)
      declare(*graph.add_input(), name_of(port.value), port.declaration, port.type);
    for (const ValueId constant : constants_[id]) write_initializer(constant, *graph.add_initializer());
    for (const NodeId node : model_.nodes_of(id)) {
      write(node, *graph.add_node());
      declare_outputs(model_[node], graph);
    }
    write_outputs(id, graph);
  }

 private:
  const std::string& name_of(ValueId id) const { return result_.names.of.at(id); }

  static void declare(onnx::ValueInfoProto& proto, const std::string& name, const std::string& declaration,
                      const ValueType& type) {
    restore(proto, declaration);
    proto.set_name(name);
    if (declaration.empty() && type.elem != ElemType::undefined) write_type(type, *proto.mutable_type());
  }

  /// Inference stops at a foreign operator, so what is known of its outputs is written down.
  void declare_outputs(const Node& node, onnx::GraphProto& graph) const {
    for (const ValueId id : node.outputs) {
      if (id == ValueId::none || model_[id].output_count > 0) continue;
      const Value& value = model_[id];
      if (!value.declaration.empty() ||
          ((options_.declare_types || !node.domain.empty()) && value.type.elem != ElemType::undefined)) {
        declare(*graph.add_value_info(), name_of(id), value.declaration, value.type);
      }
    }
  }

  void write_initializer(ValueId id, onnx::TensorProto& proto) {
    const Tensor& tensor = *model_.constant(id);
    proto.set_name(name_of(id));
    if (tensor.bytes().size() < options_.least_weight_bytes) return fill_tensor(tensor, proto);
    describe_tensor(tensor, proto);
    result_.weights.push_back({&proto, tensor, model_[id].scope, id});
  }

  /// An output gets an Identity where its value has another name, is a constant, or belongs to another graph.
  void write_outputs(GraphId id, onnx::GraphProto& graph) {
    std::set<std::string> returned;
    for (const Port& port : model_[id].outputs) {
      const std::string& source = name_of(port.value);
      std::string name = port.name;
      if (id != GraphId::main) {
        const bool direct =
            model_[port.value].scope == id && !model_.constant(port.value) && !returned.contains(source);
        name = direct ? source : result_.names.pool.take(port.name);
      }
      // An input that is also returned stays the input, whatever was put behind it.
      const bool is_input = id == GraphId::main && std::ranges::count(model_.inputs(), name, &Port::name) > 0;
      if (returned.insert(name).second && name != source && !is_input) {
        auto& identity = *graph.add_node();
        identity.set_op_type("Identity");
        identity.set_name(new_node_name("Identity"));
        identity.add_input(source);
        identity.add_output(name);
      }
      declare(*graph.add_output(), name, port.declaration, port.type);
    }
  }

  /// Some runtimes need a name for each node, and keep those of nodes and of constants in one table.
  std::string new_node_name(const std::string& op) {
    std::string name = pool_.take(op);
    while (value_names_.contains(name)) name = pool_.take(op);
    return name;
  }

  void write(NodeId id, onnx::NodeProto& proto) {
    const Node& node = model_[id];
    restore(proto, node.carried);
    proto.set_op_type(node.op);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    proto.set_name(node_names_.contains(id) ? node_names_.at(id) : new_node_name(node.op));
    for (const ValueId input : node.inputs) proto.add_input(name_of(input));
    for (const ValueId output : node.outputs) proto.add_output(name_of(output));
    for (const auto& [name, content] : node.attributes) {
      auto& attribute = *proto.add_attribute();
      write_attribute(name, content, attribute);
      if (const auto* subgraph = std::get_if<GraphId>(&content)) write(*subgraph, *attribute.mutable_g());
    }
    export_clipped_lstm(model_, node, proto, result_.names.pool);
  }

  const Model& model_;
  const ExportOptions& options_;
  Exported& result_;
  std::map<GraphId, std::set<ValueId>> constants_;
  std::unordered_set<std::string> value_names_;
  NamePool pool_;
  std::unordered_map<NodeId, std::string> node_names_;
};

}  // namespace

void write_attribute(const std::string& name, const Attribute& content, onnx::AttributeProto& proto) {
  std::visit([&](const auto& alternative) { proto.set_type(set(proto, alternative)); }, content);
  proto.set_name(name);
}

onnx::ModelProto carried_fields(const Model& model) {
  onnx::ModelProto proto;
  restore(proto, model.carried);
  return proto;
}

Exported export_model(const Model& model, const ExportOptions& options) {
  Exported result{.names = unique_value_names(model)};
  result.proto = carried_fields(model);
  result.proto.set_ir_version(std::max(model.ir_version, least_ir_version));
  for (const auto& [domain, version] : model.opsets) {
    auto& entry = *result.proto.add_opset_import();
    entry.set_domain(domain);
    entry.set_version(version);
  }
  Exporter(model, options, result).write(GraphId::main, *result.proto.mutable_graph());
  return result;
}

}  // namespace bitwright
