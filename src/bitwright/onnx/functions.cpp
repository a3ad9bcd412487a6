#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr std::size_t most_inlined_nodes = 1'000'000;

/// One call of a function: what its names and attribute references stand for.
class Call {
 public:
  Call(const onnx::NodeProto& caller, const onnx::FunctionProto& function, NamePool& pool)
      : prefix_((caller.name().empty() && caller.output_size() > 0 ? caller.output(0) : caller.name()) + "/"),
        pool_(pool) {
    for (int i = 0; i < function.input_size(); ++i) {
      names_[function.input(i)] = i < caller.input_size() ? caller.input(i) : "";
    }
    for (int i = 0; i < std::min(function.output_size(), caller.output_size()); ++i) {
      if (!caller.output(i).empty()) names_.emplace(function.output(i), caller.output(i));
    }
    for (const auto& attribute : function.attribute_proto()) attributes_[attribute.name()] = &attribute;
    for (const auto& attribute : caller.attribute()) attributes_[attribute.name()] = &attribute;
  }

  std::string outer_name(const std::string& name) {
    if (!names_.contains(name)) names_[name] = pool_.take(prefix_ + name);
    return names_[name];
  }

  void bind(Nodes& nodes) {
    for (auto& node : nodes) {
      const std::string own_name = node.name().empty() ? node.op_type() : node.name();
      node.set_name(prefix_ + own_name.substr(own_name.starts_with('/') ? 1 : 0));
      for (auto& input : *node.mutable_input()) input = outer_name(input);
      for (auto& output : *node.mutable_output()) output = outer_name(output);
      bind_attributes(node);
    }
  }

 private:
  void bind_attributes(onnx::NodeProto& node) {
    for (auto& attribute : std::exchange(*node.mutable_attribute(), {})) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) bind(*attribute.mutable_g());
        *node.add_attribute() = std::move(attribute);
      } else if (const auto given = attributes_.find(attribute.ref_attr_name()); given != attributes_.end()) {
        (*node.add_attribute() = *given->second).set_name(attribute.name());
      }
    }
  }

  void bind(onnx::GraphProto& graph) {
    for (auto* values : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
      for (auto& value : *values) value.set_name(outer_name(value.name()));
    }
    for (auto& tensor : *graph.mutable_initializer()) tensor.set_name(outer_name(tensor.name()));
    bind(*graph.mutable_node());
  }

  std::string prefix_;
  NamePool& pool_;
  std::unordered_map<std::string, std::string> names_{{"", ""}};
  std::unordered_map<std::string, const onnx::AttributeProto*> attributes_;
};

class Inliner {
 public:
  explicit Inliner(const onnx::ModelProto& model) : functions_(model) { reserve_names(model.graph()); }

  /// The limits are checked again here, as a graph that is passed to a function may be used many times.
  Nodes expanded(Nodes nodes, int depth) {
    require_shallow(depth);
    Nodes result;
    for (auto& node : nodes) {
      if (const auto* function = functions_.called_by(node)) {
        for (auto& inner : expanded(body_of(node, *function), depth + 1)) *result.Add() = std::move(inner);
        continue;
      }
      for (auto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        Nodes& inner = *attribute.mutable_g()->mutable_node();
        inner = expanded(std::move(inner), depth + 1);
      }
      *result.Add() = std::move(node);
    }
    return result;
  }

 private:
  void reserve_names(const onnx::GraphProto& graph) {
    for (const auto& input : graph.input()) pool_.try_take(input.name());
    for (const auto& tensor : graph.initializer()) pool_.try_take(tensor.name());
    for (const auto& node : graph.node()) {
      for (const auto& output : node.output()) pool_.try_take(output);
      for (const auto& attribute : node.attribute()) {
        if (attribute.has_g()) reserve_names(attribute.g());
      }
    }
  }

  Nodes body_of(const onnx::NodeProto& caller, const onnx::FunctionProto& function) {
    inlined_ += function.node_size() + 1;
    if (inlined_ > most_inlined_nodes) {
      fail("its functions expand to more than the limit of {} nodes; split the model", most_inlined_nodes);
    }
    Call call(caller, function, pool_);
    Nodes body = function.node();
    call.bind(body);
    // A function may return one of its inputs, or one value twice.
    for (int i = 0; i < std::min(function.output_size(), caller.output_size()); ++i) {
      const std::string result = call.outer_name(function.output(i));
      if (caller.output(i).empty() || result == caller.output(i)) continue;
      auto& identity = *body.Add();
      identity.set_op_type("Identity");
      identity.add_input(result);
      identity.add_output(caller.output(i));
    }
    return body;
  }

  LocalFunctions functions_;
  NamePool pool_;
  std::size_t inlined_ = 0;
};

}  // namespace

LocalFunctions::LocalFunctions(const onnx::ModelProto& model) {
  for (const auto& function : model.functions())
    functions_[{function.domain(), function.name(), function.overload()}] = &function;
}

const onnx::FunctionProto* LocalFunctions::called_by(const onnx::NodeProto& node) const {
  if (functions_.empty()) return nullptr;
  const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

void inline_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  Inliner inliner(model);
  Nodes& nodes = *model.mutable_graph()->mutable_node();
  nodes = inliner.expanded(std::move(nodes), 0);
  // The importer takes the first entry of each domain, so the model's own versions win.
  for (const auto& function : model.functions()) model.mutable_opset_import()->MergeFrom(function.opset_import());
  model.clear_functions();
}

}  // namespace bitwright
