#include "bitwright/measure/perturbation.h"

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

/// Returns a value that holds the rounded numbers. No Q is written, which the runtime could fuse with what is around.
ValueId add_rounding(Model& model, ValueId id, const std::optional<Encoding>& encoding) {
  const Value& value = model[id];
  ValueId last = id;
  const auto add = [&](const char* op, std::vector<ValueId> more, const std::vector<ElemType>& types,
                       Attributes attributes = {}) {
    more.insert(more.begin(), last);
    std::vector<ValueId> outputs;
    for (const ElemType type : types) outputs.push_back(model.add_value(value.scope, value.name + ".rounded", {type}));
    model.insert_after_definition(last, {op, more, outputs, std::move(attributes)});
    last = outputs[0];
    return outputs;
  };
  const auto cast = [&](ElemType type) {
    if (model[last].type.elem != type) add("Cast", {}, {type}, {{"to", static_cast<std::int64_t>(type)}});
  };
  const auto number = [&](float constant) { return model.add_constant(value.scope, "step", Tensor::scalar(constant)); };
  const std::vector floats{ElemType::float32};
  cast(ElemType::float32);
  if (encoding) add("Clip", {number(encoding->range().min), number(encoding->range().max)}, floats);
  if (encoding && encoding->type == ElemType::float8) {
    // Veltkamp's splitting keeps the first 4 of a float's 24 significant bits.
    const ValueId scaled = add("Mul", {number(1 / encoding->scales[0])}, floats)[0];
    const ValueId spread = add("Mul", {number(0x1p20F + 1)}, floats)[0];
    add("Sub", {scaled}, floats);
    add("Sub", {spread}, floats);
    add("Mul", {number(-encoding->scales[0])}, floats);
  } else if (encoding) {
    add("Mul", {number(1 / encoding->scales[0])}, floats);
    add("Round", {}, floats);
    add("Mul", {number(encoding->scales[0])}, floats);
  } else {
    const auto codes = add("DynamicQuantizeLinear", {}, {ElemType::uint8, ElemType::float32, ElemType::uint8});
    add("DequantizeLinear", {codes[1], codes[2]}, floats);
  }
  cast(value.type.elem);
  return last;
}

}  // namespace

void perturb(Model& model, NodeId id, const Perturbation& perturbation, std::size_t tap) {
  const int slot = perturbation.slot;
  const auto changed = [&](ValueId value) {
    if (perturbation.place == Perturbation::Place::weights)
      return model.add_constant(model[value].scope, model[value].name,
                                convert(perturbation.weights(), model[value].type.elem));
    if (!perturbation.edit) return add_rounding(model, value, perturbation.encoding);
    return model[model.insert_after_definition(value, tap_of(model, value, tap, model[value].scope))].output();
  };
  if (perturbation.place != Perturbation::Place::output)
    return model.set_input({id, slot}, changed(model[id].input(slot)));
  const ValueId output = model[id].outputs.at(slot);
  const ValueId exact = model.add_value(model[id].scope, model[output].name + ".exact", model[output].type);
  model.set_node_output(id, slot, exact);
  model.set_node_output(model[changed(exact)].producer, 0, output);
}

Perturbation at_output(const Model& model, ValueId id) {
  const NodeId producer = model[id].producer;
  const std::vector<ValueId>& outputs = model[producer].outputs;
  return {Perturbation::Place::output, producer, static_cast<int>(std::ranges::find(outputs, id) - outputs.begin())};
}

bool passes_codes_on(const Model& model, const Plan& plan, Use use) {
  const Node& node = model[use.node];
  return has(node, Trait::moves_values) && plan.uses.contains(use) && plan.values.contains(node.output()) &&
         plan.uses.at(use) == plan.values.at(node.output());
}

bool is_rounded_earlier(const Model& model, const Plan& plan, ValueId id) {
  const NodeId producer = model[id].producer;
  return producer != NodeId::none && plan.values.contains(id) &&
         std::ranges::all_of(data_slots(model[producer]),
                             [&](int slot) { return passes_codes_on(model, plan, {producer, slot}); });
}

Perturbations activation_rounding(const Model& model, const Plan& plan, ValueId id,
                                  const std::optional<Encoding>& other) {
  Perturbations roundings;
  if (plan.values.contains(id) && model[id].producer != NodeId::none) {
    roundings.emplace_back(at_output(model, id)).encoding = other.value_or(plan[plan.values.at(id)].encoding);
    return roundings;
  }
  for (const Use use : model[id].uses) {
    if (plan.uses.contains(use))
      roundings.push_back(
          {Perturbation::Place::input, use.node, use.slot, other.value_or(plan[plan.uses.at(use)].encoding)});
  }
  return roundings;
}

Perturbation weight_rounding(const Model& model, const Plan& plan, Use use) {
  const auto quantizer = plan.uses.contains(use) ? std::optional(plan[plan.uses.at(use)]) : std::nullopt;
  const auto rounded = [quantizer, exact = *model.constant(model[use.node].input(use.slot))] {
    return quantizer ? decode(encode(exact, *quantizer), quantizer->encoding)
                     : try_convert(exact, ElemType::float16).value_or(exact);
  };
  return {Perturbation::Place::weights, use.node, use.slot, {}, rounded};
}

Perturbations all_roundings(const Model& model, const Plan& plan) {
  Perturbations roundings;
  for (const auto& [id, quantizer] : plan.values) {
    if (model[id].producer != NodeId::none)
      roundings.emplace_back(at_output(model, id)).encoding = plan[quantizer].encoding;
  }
  for (const auto& [use, quantizer] : plan.uses) {
    const ValueId input = model[use.node].input(use.slot);
    const auto own = plan.values.find(input);
    if (model.constant(input)) {
      roundings.push_back(weight_rounding(model, plan, use));
    } else if (own == plan.values.end() || own->second != quantizer || model[input].producer == NodeId::none) {
      roundings.push_back({Perturbation::Place::input, use.node, use.slot, plan[quantizer].encoding});
    }
  }
  for (const Kernel& kernel : plan.kernels) {
    if (is_dynamic(kernel.precision)) roundings.push_back({Perturbation::Place::input, kernel.node});
    if (!is_quantized(kernel.precision) || has_integer_weights(kernel.precision)) continue;
    for (const Weight& weight : weights_of(model, model[kernel.node]))
      roundings.push_back(weight_rounding(model, plan, {kernel.node, weight.slot}));
  }
  return roundings;
}

}  // namespace bitwright
