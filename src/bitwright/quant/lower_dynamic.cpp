#include "bitwright/core/convert.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/lower_steps.h"

namespace bitwright {
namespace {

DynamicInput quantize_before(Model& model, NodeId reader) {
  const ValueId input = Cursor::before(model, reader).cast(model[reader].input(0), ElemType::float32);
  return quantize_dynamically(model, reader, input, model[input].name);
}

void write_dynamic_lstm(Model& model, const Plan& plan, NodeId id, ConstantPool& constants) {
  constexpr std::size_t inputs_of_lstm = 8;
  Node fused{"DynamicQuantizeLSTM", model[id].inputs, model[id].outputs, model[id].attributes, {}, contrib_domain};
  fused.attributes.erase("layout");
  fused.inputs.resize(inputs_of_lstm, ValueId::none);
  for (const int slot : {1, 2}) {
    const std::string& name = model[fused.inputs[slot]].name;
    const Layer layer = fused_layer(*model.constant(fused.inputs[slot]));
    const Quantizer& quantizer = plan[plan.uses.at({id, slot})];
    const Shape gates{layer.weights.shape()[0], layer.channels};
    // The kernel repacks only the weights that are in its own graph.
    ConstantPool own(model, model[id].scope);
    ConstantPool& pool = model[id].scope == GraphId::main ? constants : own;
    fused.inputs[slot] = pool.add(name + "_q", transposed(encode_weights(layer, quantizer), {0, 2, 1}));
    fused.inputs.push_back(pool.add(name + "_scale", broadcast_to(Tensor::list(quantizer.encoding.scales), gates)));
    fused.inputs.push_back(pool.add("zero_point", broadcast_to(zero_points(quantizer.encoding), gates)));
  }
  replace_node(model, id, std::move(fused));
}

void write_dynamic_attention(Model& model, const Plan& plan, NodeId id, ConstantPool& constants) {
  const Node& node = model[id];
  const std::string& name = model[node.input(1)].name;
  const Quantizer& quantizer = plan[plan.uses.at(Layer::weight(id))];
  const Tensor zeros = zero_points(quantizer.encoding);
  const DynamicInput input = quantize_dynamically(model, id, node.input(0), model[node.input(0)].name);
  Node fused{
      .op = "QAttention",
      .inputs = {input.codes,
                 constants.add(name + "_q", encode_weights(fused_layer(*model.constant(node.input(1))), quantizer)),
                 node.input(2), input.scale, constants.add(name + "_scale", {zeros.shape(), quantizer.encoding.scales}),
                 node.input(3), input.zero_point, constants.add("zero_point", zeros), node.input(4)},
      .outputs = node.outputs,
      .attributes = node.attributes,
      .domain = contrib_domain};
  for (const char* unused : {"qkv_hidden_sizes", "do_rotary", "rotary_embedding_dim"}) fused.attributes.erase(unused);
  replace_node(model, id, std::move(fused));
}

void write_dynamic_product(Model& model, const Plan& plan, NodeId id, const Layer& layer, const DynamicInput& input,
                           ConstantPool& constants) {
  const Node& node = model[id];
  const Quantizer& quantizer = plan[plan.uses.at(Layer::weight(id))];
  const Encoding& encoding = quantizer.encoding;
  const std::string& weight_name = model[node.input(1)].name;
  const Tensor codes = encode_weights(layer, quantizer);
  const ValueId weights =
      constants.add(weight_name + "_q", node.is("Gemm") && layer.channel_axis == 0 ? transposed(codes, {1, 0}) : codes);
  const int trailing = layer.convolves ? codes.rank() - 2 : 0;
  const ValueId weight_scales = constants.add(
      weight_name + "_scale",
      along_channels(encoding.axis ? Tensor::list(encoding.scales) : Tensor::scalar(encoding.scales[0]), trailing));

  const ValueId output = node.output();
  const std::string name = model[output].name;
  Cursor cursor = Cursor::before(model, id);
  std::vector operands{input.codes, weights, input.zero_point};
  // Without the weight's zero point, the exact products of ONNX Runtime 1.20 still saturate, or abort.
  if (!layer.convolves || encoding.zero_point != 0 || !encoding.zero_points.empty()) {
    const Encoding one{encoding.type, {}, {1}, encoding.zero_point};
    operands.push_back(
        constants.add("zero_point", zero_points(layer.convolves && encoding.zero_points.empty() ? one : encoding)));
  }
  const ValueId sums = layer.convolves
                           ? cursor.add("ConvInteger", operands, name + "_sums", ElemType::int32, node.attributes)
                           : cursor.add("MatMulInteger", operands, name + "_sums", ElemType::int32);
  model.take_identity(model[sums].producer, id);
  const ValueId scales = cursor.add("Mul", {input.scale, weight_scales}, name + "_scale", ElemType::float32);
  ValueId result =
      cursor.add("Mul", {cursor.cast(sums, ElemType::float32), scales}, name + "_product", ElemType::float32);
  if (const Tensor* bias = model.constant(node.input(2))) {
    const ValueId addend =
        constants.add(model[node.input(2)].name, along_channels(convert(*bias, ElemType::float32), trailing));
    result = cursor.add("Add", {result, addend}, name + "_biased", ElemType::float32);
  }
  result = cursor.cast(result, layer.weights.type());
  model.remove(id);
  produce_instead(model, result, output);
}

}  // namespace

void write_dynamic_kernels(Model& model, const Plan& plan, ConstantPool& constants) {
  // Layers that read one value, such as Q, K and V, share its quantizer.
  std::map<std::pair<ValueId, GraphId>, DynamicInput> inputs;
  for (const Kernel& kernel : plan.kernels) {
    const NodeId id = kernel.node;
    const Node& node = model[id];
    if (!is_dynamic(kernel.precision)) continue;
    const auto layer = as_layer(model, node);
    if (!layer) {
      (node.is("LSTM") ? write_dynamic_lstm : write_dynamic_attention)(model, plan, id, constants);
      continue;
    }
    const auto [input, is_new] = inputs.try_emplace({node.input(0), node.scope});
    if (is_new) input->second = quantize_before(model, id);
    write_dynamic_product(model, plan, id, *layer, input->second, constants);
  }
}

}  // namespace bitwright
