#include "bitwright/plan/factors.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/spill.h"

namespace bitwright {
namespace {

void scale_constant(Model& model, Use use, const Tensor& multipliers, bool spills) {
  const ValueId old = model[use.node].inputs[use.slot];
  const Tensor& constant = *model.constant(old);
  const auto shape = broadcast_shape(constant.shape(), multipliers.shape());
  if (!shape) fail("a factor has not the shape of '{}'", model[old].name);
  std::vector<float> values = to_vector<float>(broadcast_to(constant, *shape));
  const Tensor spread = broadcast_to(multipliers, *shape);
  std::ranges::transform(values, spread.values<float>(), values.begin(), std::multiplies());
  const Tensor product(*shape, std::move(values));
  const ValueId scaled =
      model.add_constant(model[old].scope, model[old].name, spills ? spilled_if_large(product) : product);
  model.pass_names_on(old, scaled);
  model.set_input(use, scaled);
  model.drop_if_unused(old);
}

NodeId add_multiplication(Model& model, ValueId value, const Tensor& multipliers, const std::string& suffix) {
  const Value& source = model[value];
  const ValueId constant = model.add_constant(source.scope, source.name + "_factors", multipliers);
  const ValueId product = model.add_value(source.scope, source.name + suffix, source.type);
  return model.insert_after_definition(value, {"Mul", {value, constant}, {product}});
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
    if (factor.node >= nodes.size() || factor.slot < Factor::output) fail("a factor names no node's input");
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
