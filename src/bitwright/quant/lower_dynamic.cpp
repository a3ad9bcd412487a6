#include "bitwright/core/convert.h"
#include "bitwright/quant/weights.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

struct DynamicInput {
  ValueId codes;
  ValueId scale;
  ValueId zero_point;
};

DynamicInput quantize_before(Model& model, NodeId reader) {
  const ValueId input = Cursor::before(model, reader).cast(model[reader].input(0), ElemType::float32);
  const auto value = [&](const char* suffix, ElemType type) {
    return model.add_value(model[reader].scope, model[input].name + suffix, {type});
  };
  const DynamicInput made{value("_q", ElemType::uint8), value("_scale", ElemType::float32),
                          value("_zero", ElemType::uint8)};
  model.insert_before(reader, {"DynamicQuantizeLinear", {input}, {made.codes, made.scale, made.zero_point}});
  return made;
}

}  // namespace

void write_dynamic_kernels(Model& model, const Plan& plan, ConstantPool& constants) {
  // Layers that read one value, such as Q, K and V, share its quantizer.
  std::map<std::pair<ValueId, GraphId>, DynamicInput> inputs;
  for (const Kernel& kernel : plan.kernels) {
    const NodeId id = kernel.node;
    const Node& node = model[id];
    const auto layer = kernel.precision == Precision::w8_dynamic ? as_layer(model, node) : std::nullopt;
    if (!layer) continue;
    const auto [input, is_new] = inputs.try_emplace({node.input(0), node.scope});
    if (is_new) input->second = quantize_before(model, id);

    const Quantizer& quantizer = plan[plan.uses.at(Layer::weight(id))];
    const Encoding& encoding = quantizer.encoding;
    const std::string& weight_name = model[node.input(1)].name;
    const Tensor codes = encode_weights(*layer, quantizer);
    const ValueId weights =
        constants.add(weight_name + "_q", layer->channel_axis == 0 ? transposed(codes, {1, 0}) : codes);
    const ValueId weight_scales = constants.add(
        weight_name + "_scale", encoding.axis ? Tensor::list(encoding.scales) : Tensor::scalar(encoding.scales[0]));

    const ValueId output = node.output();
    const std::string name = model[output].name;
    Cursor cursor = Cursor::before(model, id);
    std::vector operands{input->second.codes, weights, input->second.zero_point};
    if (encoding.zero_point != 0) operands.push_back(constants.add("zero_point", zero_points(encoding)));
    const ValueId sums = cursor.add("MatMulInteger", operands, name + "_sums", ElemType::int32);
    model.take_identity(model[sums].producer, id);
    const ValueId scales = cursor.add("Mul", {input->second.scale, weight_scales}, name + "_scale", ElemType::float32);
    ValueId result =
        cursor.add("Mul", {cursor.cast(sums, ElemType::float32), scales}, name + "_product", ElemType::float32);
    if (const Tensor* bias = model.constant(node.input(2))) {
      const ValueId addend = constants.add(model[node.input(2)].name, convert(*bias, ElemType::float32));
      result = cursor.add("Add", {result, addend}, name + "_biased", ElemType::float32);
    }
    result = cursor.cast(result, layer->weights.type());
    model.remove(id);
    model.set_node_output(model[result].producer, 0, output);
  }
}

}  // namespace bitwright
