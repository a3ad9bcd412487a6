#include <algorithm>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/graph/patch.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/importer.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

/// floats(sums) · input scale · weight scales.
struct Scaled {
  /// The node that gives the result.
  NodeId last = NodeId::none;
  /// The factors: one if they were multiplied in advance.
  std::vector<ValueId> factors;
};

Scaled scaling_of(const Model& model, const Node& product) {
  const NodeId cast = model.sole_consumer(product.output());
  if (!is_cast_to(model, cast, ElemType::float32)) return {};
  const NodeId last = model.sole_consumer(model[cast].output());
  if (last == NodeId::none || !model[last].is("Mul")) return {};
  const ValueId factor = model[last].input(model[last].input(0) == model[cast].output() ? 1 : 0);
  const NodeId producer = model[factor].producer;
  return {last, producer != NodeId::none && model[producer].is("Mul") ? model[producer].inputs : std::vector{factor}};
}

/// Of the weights, given the one factor that is left once the input's scale is known.
std::optional<Encoding> weight_encoding_of(const Model& model, const Node& product, ValueId scales, float divisor) {
  const Tensor* weights = model.constant(product.input(1));
  const Tensor* factors = model.constant(scales);
  if (!weights || !factors || weights->rank() < 2) return std::nullopt;
  const bool convolves = product.is("ConvInteger");
  const int from_end = convolves ? weights->rank() - 1 : 1;
  if (factors->size() > 1 &&
      (factors->rank() < from_end || factors->shape()[factors->rank() - from_end] != factors->size()))
    return std::nullopt;
  auto encoding =
      encoding_from(model, scales, product.input(3), weights->type(), &weights->shape(), convolves ? 0 : -1);
  for (std::size_t i = 0; encoding && i < encoding->scales.size(); ++i) encoding->scales[i] /= divisor;
  return encoding;
}

NodeId add_float_layer(Model& model, Records& records, NodeId id, NodeId last, std::vector<ValueId> inputs,
                       const Encoding& weights) {
  const Node& product = model[id];
  inputs.push_back(add_decoded(model, product.input(1), weights));
  const std::string op = product.is("ConvInteger") ? "Conv" : "MatMul";
  const ValueId output = model[last].output();
  const NodeId layer = model.insert_before(last, {op, std::move(inputs), {output}, product.attributes});
  succeed_in_float(model, layer, id);
  const std::vector<ValueId> operands = model[last].inputs;
  model.remove(last);
  for (const ValueId operand : operands) remove_if_dead(model, model[operand].producer);
  records.plan.uses[Layer::weight(layer)] = records.plan.add({Quantizer::Kind::weight, weights});
  return layer;
}

void import_product(Model& model, Records& records, NodeId id, ConstantPool& constants) {
  const Node& product = model[id];
  auto [last, factors] = scaling_of(model, product);
  const NodeId source = model[product.input(0)].producer;
  if (last == NodeId::none || source == NodeId::none) return;
  const Node& quantizer = model[source];
  const bool is_dynamic = quantizer.is("DynamicQuantizeLinear") && product.input(2) == quantizer.outputs[2];
  const auto input = is_quantize(quantizer) ? converter_encoding(model, source) : std::nullopt;
  const bool same_zero =
      input &&
      (product.input(2) == ValueId::none ? Ints{0} : integers_of(model, product.input(2))) == Ints{input->zero_point};
  if (!is_dynamic && !same_zero) return;
  const auto own = std::ranges::find_if(factors, [&](ValueId factor) {
    return input ? number_of(model, factor) == input->scales[0] : factor == quantizer.outputs[1];
  });
  const bool apart = factors.size() == 2 && own != factors.end();
  if (apart) factors.erase(own);
  if (factors.size() != 1 || (is_dynamic && !apart)) return;
  const auto weights = weight_encoding_of(model, product, factors[0], input && !apart ? input->scales[0] : 1);
  if (!weights) return;
  const ValueId floats =
      input ? Cursor::before(model, last).dequantize(product.input(0), *input, model[product.input(0)].name, constants)
            : quantizer.input(0);
  const NodeId layer = add_float_layer(model, records, id, last, {floats}, *weights);
  if (is_dynamic) records.kernels[layer].precision = precision_with({8}, {8}, Ranges::dynamic);
}

/// Writes the runtime's MatMulIntegerToFloat or DynamicQuantizeMatMul as the standard nodes that it was fused from.
void unfuse_product(Model& model, NodeId id) {
  const Node& node = model[id];
  const bool is_dynamic = node.op == "DynamicQuantizeMatMul";
  const ValueId output = node.output();
  const std::string& name = model[output].name;
  const ValueId weight_scales = node.input(is_dynamic ? 2 : 3);
  const ValueId weight_zeros = node.input(is_dynamic ? 3 : 5);
  if (model[weight_scales].type.elem != ElemType::float32) return;
  const DynamicInput input = is_dynamic ? quantize_dynamically(model, id, node.input(0), name)
                                        : DynamicInput{node.input(0), node.input(2), node.input(4)};
  Cursor cursor = Cursor::before(model, id);
  const ValueId sums = cursor.add("MatMulInteger", {input.codes, node.input(1), input.zero_point, weight_zeros},
                                  name + "_sums", ElemType::int32);
  model.take_identity(model[sums].producer, id);
  const ValueId scales = cursor.add("Mul", {input.scale, weight_scales}, name + "_scales", ElemType::float32);
  ValueId result = cursor.add("Mul", {cursor.cast(sums, ElemType::float32), scales}, name, ElemType::float32);
  if (const ValueId bias = node.input(is_dynamic ? 4 : 6); bias != ValueId::none)
    result = cursor.add("Add", {result, bias}, name, ElemType::float32);
  model.remove(id);
  produce_instead(model, result, output);
}

}  // namespace

void import_integer_products(Model& model, Records& records) {
  ConstantPool constants(model);
  for (const NodeId id : model.nodes()) {
    if (model[id].op == "MatMulIntegerToFloat" || model[id].op == "DynamicQuantizeMatMul") unfuse_product(model, id);
  }
  for (const NodeId id : model.nodes()) {
    if (model.contains(id) && (model[id].is("MatMulInteger") || model[id].is("ConvInteger")))
      import_product(model, records, id, constants);
  }
}

}  // namespace bitwright
