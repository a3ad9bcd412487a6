#include "bitwright/onnx/check.h"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <unordered_map>

#include "bitwright/graph/operators.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

/// The model with its weights turned into inputs of the main graph, which is as good to libonnx and costs no copy.
Exported export_weightless(const Model& model) {
  Exported exported = export_model(model);
  onnx::GraphProto& main = *exported.proto.mutable_graph();
  for (const auto& weight : std::exchange(exported.weights, {})) {
    auto& input = *main.add_input();
    input.set_name(weight.proto->name());
    write_type(ValueType::of(weight.tensor), *input.mutable_type());
    weight.proto->set_name(exported.names.pool.take("unused"));
    fill_tensor(Tensor::scalar(0.0F), *weight.proto);
  }
  return exported;
}

/// Inference invents symbols for what it does not know, and invents them anew each time.
ValueType without_invented_symbols(ValueType type) {
  if (!type.dims) return type;
  for (Dim& dim : *type.dims) {
    if (dim.symbol.starts_with("unk__")) dim.symbol.clear();
  }
  return type;
}

void collect_types(const onnx::GraphProto& graph, std::unordered_map<std::string, ValueType>& types) {
  for (const auto* values : {&graph.input(), &graph.output(), &graph.value_info()}) {
    for (const auto& value : *values) types.emplace(value.name(), without_invented_symbols(read_type(value.type())));
  }
  for (const auto& node : graph.node()) {
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) collect_types(attribute.g(), types);
    }
  }
}

template <class Work>
std::optional<std::string> complaint_of(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

int newest_known_opset() { return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second; }

void infer_types(Model& model) {
  Exported exported = export_weightless(model);
  // What inference found before it gave up is still of use.
  complaint_of([&] { onnx::shape_inference::InferShapes(exported.proto); });
  std::unordered_map<std::string, ValueType> types;
  collect_types(exported.proto.graph(), types);
  for (const auto& [id, name] : exported.names.of) {
    const auto found = types.find(name);
    if (id == ValueId::none || model.constant(id) || found == types.end()) continue;
    const ValueType& inferred = found->second;
    if (inferred.elem != ElemType::undefined && (inferred.dims || !model[id].type.dims)) model.set_type(id, inferred);
  }
  spread_element_types(model);
}

std::optional<std::string> checker_complaint(const Model& model) {
  return complaint_of([&] { onnx::checker::check_model(export_weightless(model).proto, true); });
}

std::optional<std::string> signature_complaint(const Node& node, std::int64_t opset) {
  if (!node.domain.empty() || opset > newest_known_opset()) return std::nullopt;
  const auto* schema = onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(opset), "");
  if (!schema) return "there is no such operator in opset " + std::to_string(opset);
  onnx::NodeProto proto;
  proto.set_op_type(node.op);
  for (const ValueId id : node.inputs) proto.add_input(id == ValueId::none ? "" : "input");
  for (const ValueId id : node.outputs) proto.add_output(id == ValueId::none ? "" : "output");
  for (const auto& [name, attribute] : node.attributes) write_attribute(name, attribute, *proto.add_attribute());
  return complaint_of([&] { schema->Verify(proto); });
}

bool is_standard_operator(const std::string& op, std::int64_t opset) {
  const auto* schema = onnx::OpSchemaRegistry::Schema(op, static_cast<int>(std::min<std::int64_t>(opset, 1 << 20)), "");
  return schema && !schema->Deprecated();
}

void require_valid(const Model& result, const Model& original) {
  if (const auto complaint = checker_complaint(result); complaint && !checker_complaint(original))
    throw std::logic_error("the ONNX checker refuses the result: " + *complaint);
}

}  // namespace bitwright
