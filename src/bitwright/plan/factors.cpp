#include "bitwright/plan/factors.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/spill.h"
#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

void replace_constant(Model& model, Use use, const Tensor& tensor, bool spills) {
  const ValueId old = model[use.node].inputs[use.slot];
  const ValueId made =
      model.add_constant(model[old].scope, model[old].name, spills ? spilled_if_large(tensor) : tensor);
  model.pass_names_on(old, made);
  model.set_input(use, made);
  model.drop_if_unused(old);
}

void scale_constant(Model& model, Use use, const Tensor& multipliers, bool spills) {
  const ValueId old = model[use.node].inputs[use.slot];
  const Tensor& constant = *model.constant(old);
  const auto shape = broadcast_shape(constant.shape(), multipliers.shape());
  if (!shape) fail("a factor has not the shape of '{}'", model[old].name);
  std::vector<float> values = to_vector<float>(broadcast_to(constant, *shape));
  const Tensor spread = broadcast_to(multipliers, *shape);
  std::ranges::transform(values, spread.values<float>(), values.begin(), std::multiplies());
  replace_constant(model, use, {*shape, std::move(values)}, spills);
}

NodeId add_multiplication(Model& model, ValueId value, const Tensor& multipliers, const std::string& suffix) {
  const Value& source = model[value];
  const ValueId constant = model.add_constant(source.scope, source.name + "_factors", multipliers);
  const ValueId product = model.add_value(source.scope, source.name + suffix, source.type);
  return model.insert_after_definition(value, {"Mul", {value, constant}, {product}});
}

/// Adds input[..., channel] * row to the layer's `result` so far, and returns the sum.
ValueId add_channel_product(Model& model, NodeId layer, std::int64_t channel, const Tensor& row, ValueId result) {
  const GraphId scope = model[layer].scope;
  const ValueId input = model[layer].input(0);
  const std::string name = fmt::format("{}_outlier_{}", model[model[layer].output()].name, channel);
  const ValueId column = model.add_value(scope, name + "_input", {ElemType::float32});
  const ValueId product = model.add_value(scope, name + "_product", model[model[layer].output()].type);
  const ValueId sum = model.add_value(scope, name + "_sum", model[result].type);
  const ValueId index = model.add_constant(scope, name + "_channel", Tensor::list(Ints{channel}));
  const ValueId weights = model.add_constant(scope, name + "_weights", row);
  model.insert_after_definition(result, {"Gather", {input, index}, {column}, {{"axis", std::int64_t{-1}}}});
  model.insert_after_definition(column, {"Mul", {column, weights}, {product}});
  model.replace_uses(result, sum, model.insert_after_definition(product, {"Add", {result, product}, {sum}}));
  return sum;
}

void separate_outliers(Model& model, NodeId id, const Tensor& marks, bool spills) {
  const auto layer = as_layer(model, model[id]);
  if (!layer || !layer->plain || layer->input_axis != -1 || layer->weights.rank() != 2 ||
      layer->weights.type() != ElemType::float32 ||
      marks.shape() != Shape{layer->weights.shape()[layer->reduction_axis]})
    fail("the outlier channels do not fit '{}'", model.label(id));
  std::vector<float> weights = to_vector<float>(layer->weights);
  // The bias stays next to its product, where the runtime fuses it and bias correction finds it.
  ValueId result = output_past_bias(model, id);
  for (std::int64_t channel = 0; channel < marks.size(); ++channel) {
    if (marks.values<std::int8_t>()[channel] == 0) continue;
    std::vector<float> row;
    for (std::int64_t i = 0; i < layer->channels; ++i) {
      const auto place = layer->reduction_axis == 0 ? channel * layer->channels + i : i * marks.size() + channel;
      row.push_back(std::exchange(weights[place], 0));
    }
    result = add_channel_product(model, id, channel, Tensor::list(row), result);
  }
  replace_constant(model, Layer::weight(id), {layer->weights.shape(), std::move(weights)}, spills);
}

}  // namespace

Tensor multipliers_of(const Tensor& exponents) {
  std::vector<float> values;
  for (const std::int8_t exponent : exponents.values<std::int8_t>())
    values.push_back(static_cast<float>(std::exp2(static_cast<double>(exponent) / Factor::steps_per_octave)));
  return {exponents.shape(), std::move(values)};
}

void apply_factors(Model& model, std::span<const Factor> factors, bool spills) {
  const std::vector<NodeId> nodes = model.nodes();
  // Layers that read one value, such as Q, K and V, share its Mul.
  std::map<std::pair<ValueId, std::string_view>, NodeId> multiplications;
  for (const Factor& factor : factors) {
    if (factor.node >= nodes.size() || factor.slot < Factor::outliers) fail("a factor names no node's input");
    if (factor.slot == Factor::outliers) {
      separate_outliers(model, nodes[factor.node], factor.exponents, spills);
      continue;
    }
    const Use use{nodes[factor.node], factor.slot};
    const ValueId value = use.slot == Factor::output ? model[use.node].output() : model[use.node].input(use.slot);
    if (value == ValueId::none || model[value].type.elem != ElemType::float32)
      fail("a factor does not fit '{}'", model.label(use.node));
    const Tensor multipliers = multipliers_of(factor.exponents);
    if (use.slot == Factor::output) {
      const NodeId multiplication = add_multiplication(model, value, multipliers, "_restored");
      model.replace_uses(value, model[multiplication].output(), multiplication);
    } else if (model.constant(value)) {
      scale_constant(model, use, multipliers, spills);
    } else {
      const auto [known, is_new] = multiplications.try_emplace({value, factor.exponents.bytes()});
      if (is_new) known->second = add_multiplication(model, value, multipliers, "_rescaled");
      model.set_input(use, model[known->second].output());
    }
  }
}

}  // namespace bitwright
