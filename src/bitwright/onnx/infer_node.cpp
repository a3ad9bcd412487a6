#include "bitwright/onnx/infer_node.h"

#include <onnx/defs/schema.h>
#include <onnx/defs/shape_inference.h>

#include <algorithm>
#include <deque>

#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

/// Larger constants are weights, whose contents decide no shape.
constexpr std::int64_t most_elements = 256;

class NodeContext final : public onnx::InferenceContext {
 public:
  NodeContext(const Model& model, const Node& node, const std::function<PartialContents(ValueId)>& contents_of)
      : model_(model),
        node_(node),
        contents_of_(contents_of),
        inputs_(node.inputs.size()),
        outputs_(node.outputs.size()) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (node.inputs[i] != ValueId::none) write_type(model[node.inputs[i]].type, inputs_[i]);
    }
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return nullptr;
    write_attribute(name, found->second, attributes_.emplace_back());
    return &attributes_.back();
  }

  const onnx::TensorProto* getInputData(std::size_t index) const override {
    const ValueId id = node_.input(index);
    const auto tensor = id == ValueId::none   ? std::nullopt
                        : model_.constant(id) ? model_[id].constant
                                              : contents_of_(id).numbers;
    if (!tensor || tensor->size() > most_elements) return nullptr;
    fill_tensor(*tensor, tensors_.emplace_back());
    return &tensors_.back();
  }

  const onnx::TensorShapeProto* getSymbolicInput(std::size_t index) const override {
    const auto extents = node_.input(index) == ValueId::none ? std::nullopt : contents_of_(node_.input(index)).extents;
    if (!extents) return nullptr;
    write_type({ElemType::int64, extents}, shapes_.emplace_back());
    return &shapes_.back().tensor_type().shape();
  }

  std::size_t getNumInputs() const override { return inputs_.size(); }
  std::size_t getNumOutputs() const override { return outputs_.size(); }
  const onnx::TypeProto* getInputType(std::size_t index) const override {
    return node_.input(index) == ValueId::none ? nullptr : &inputs_[index];
  }
  onnx::TypeProto* getOutputType(std::size_t index) override { return &outputs_.at(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string&) override { return nullptr; }
  const onnx::SparseTensorProto* getInputSparseData(std::size_t) const override { return nullptr; }

 private:
  const Model& model_;
  const Node& node_;
  const std::function<PartialContents(ValueId)>& contents_of_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TypeProto> outputs_;
  /// Made when they are asked for.
  mutable std::deque<onnx::AttributeProto> attributes_;
  mutable std::deque<onnx::TensorProto> tensors_;
  mutable std::deque<onnx::TypeProto> shapes_;
};

}  // namespace

std::optional<std::vector<ValueType>> infer_outputs(const Model& model, const Node& node,
                                                    const std::function<PartialContents(ValueId)>& contents_of) {
  static const int newest = newest_known_opset();
  // The runtime's own Q and DQ differ from the standard's only in the types that they take.
  const bool converts = node.op == "QuantizeLinear" || node.op == "DequantizeLinear";
  if ((!node.domain.empty() && !converts) || model.opset() > newest || !node.subgraphs().empty()) return std::nullopt;
  const auto* schema = onnx::OpSchemaRegistry::Schema(node.op, converts ? newest : static_cast<int>(model.opset()), "");
  const auto is_tensor = [&](ValueId id) { return id == ValueId::none || model[id].type.elem != ElemType::undefined; };
  if (!schema || !schema->has_type_and_shape_inference_function() || !std::ranges::all_of(node.inputs, is_tensor))
    return std::nullopt;
  NodeContext context(model, node, contents_of);
  std::vector<ValueType> types(node.outputs.size());
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
    for (std::size_t i = 0; i < types.size(); ++i)
      types[i] = without_disputed_extents(model, node, read_type(*context.getOutputType(i)));
  } catch (const std::exception&) {
    // A branch that is never taken may hold shapes that do not fit.
    return std::vector<ValueType>(types.size());
  }
  return types;
}

}  // namespace bitwright
