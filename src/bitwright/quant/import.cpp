#include "bitwright/quant/import.h"

#include <algorithm>
#include <cmath>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/graph/patch.h"
#include "bitwright/onnx/check.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/quant/fake_quant.h"
#include "bitwright/quant/importer.h"
#include "bitwright/quant/support.h"

namespace bitwright {
namespace {

bool may_be_quantized(const Model& model) {
  return std::ranges::any_of(model.nodes(), [&](NodeId id) {
    const Tensor* cast = model[id].is("Cast") ? model.constant(model[id].input(0)) : nullptr;
    return has(model[id], Trait::quantized) || (cast && cast->rank() >= 2 && bit_width(cast->type()) <= 16);
  });
}

/// What goes into the no-op that lowering has put before this input; `ValueId::none` if there is no such no-op.
ValueId before_guard(const Model& model, Use use) {
  const auto producer_of = [&](ValueId id, std::string_view op) -> const Node* {
    const NodeId producer = id == ValueId::none ? NodeId::none : model[id].producer;
    return producer != NodeId::none && model[producer].is(op) && model.sole_consumer(id) != NodeId::none
               ? &model[producer]
               : nullptr;
  };
  const Node& reader = model[use.node];
  if (const Node* reshape = needs_channels_first(reader) ? producer_of(reader.input(use.slot), "Reshape") : nullptr) {
    const Node* flatten = producer_of(reshape->input(0), "Flatten");
    const Node* shape = producer_of(reshape->input(1), "Shape");
    return flatten && shape && shape->attributes.empty() && shape->inputs == flatten->inputs ? flatten->input(0)
                                                                                             : ValueId::none;
  }
  const Node* min = has(reader, Trait::product) || integer_kernel_fault(model, reader)
                        ? producer_of(reader.input(use.slot), "Min")
                        : nullptr;
  const bool is_guard = min && min->inputs.size() == 2 && !model.constant(min->input(0)) &&
                        rank_of(model, min->input(1)) == 0 && number_of(model, min->input(1)) == INFINITY;
  return is_guard ? min->input(0) : ValueId::none;
}

void import_guards(Model& model, Plan& plan) {
  for (const NodeId id : model.nodes()) {
    for (const Use use : {Layer::input(id), Layer::weight(id)}) {
      const ValueId source = before_guard(model, use);
      if (source == ValueId::none) continue;
      const NodeId guard = model[model[id].input(use.slot)].producer;
      model.set_input(use, source);
      remove_if_dead(model, guard);
      plan.guarded.push_back(use);
    }
  }
}

bool starts_at_zero(const Encoding& encoding) { return encoding.zero_point == encoding.codes.min; }

bool is_never_negative(const Model& model, const Records& records, NodeId id) {
  const Node& node = model[id];
  if (has(node, Trait::non_negative) || clamp_bounds(model, node)) return true;
  const bool keeps_sign = has(node, Trait::moves_values) || has(node, Trait::pools) || node.is("Mul") ||
                          node.is("Pad") || node.is("Resize") || node.is("ReduceMean");
  // Tools remove a Relu only after an operator whose inputs they quantize.
  const std::vector<int> slots = data_slots(node);
  const auto is_coded = [&](int slot) { return records.read({id, slot}).has_value(); };
  if (!has(node, Trait::product) && std::ranges::none_of(slots, is_coded)) return true;
  return keeps_sign && std::ranges::all_of(slots, [&](int slot) {
           const auto quantizer = records.read({id, slot});
           return quantizer && starts_at_zero(records.plan[*quantizer].encoding);
         });
}

/// Tools drop a Relu or Relu6 whose work the next quantizer does. Without that quantizer, the graph needs it back.
void restore_clamps(Model& model, Records& records) {
  constexpr float relu6 = 6;
  for (const auto& [value, quantizer] : records.plan.values) {
    const Encoding& encoding = records.plan[quantizer].encoding;
    const NodeId producer = model[value].producer;
    const NodeId reader = model.sole_consumer(value);
    if (!starts_at_zero(encoding) || model[producer].outputs.size() > 1 ||
        is_never_negative(model, records, producer) || (reader != NodeId::none && clamp_bounds(model, model[reader]))) {
      continue;
    }
    const GraphId scope = model[producer].scope;
    Node clamp{"Relu", {model.add_value(scope, model[value].name + "_unclamped", model[value].type)}, {value}};
    model.set_node_output(producer, 0, clamp.inputs[0]);
    if (std::abs(encoding.range().max - relu6) < 1e-5F && model.opset() >= 11) {
      clamp.op = "Clip";
      for (const float bound : {0.0F, relu6})
        clamp.inputs.push_back(model.add_constant(scope, "bound", Tensor::scalar(bound)));
    }
    records.absorbed.insert(model.insert_after(producer, std::move(clamp)));
  }
}

/// Some tools put a layer's quantizer above the operators that only move its input.
void bring_codes_to_layer(const Model& model, Records& records, NodeId id) {
  if (!has(model[id], Trait::product) || !records.read(Layer::weight(id)) || is_dynamic(records.precision(id)) ||
      (is_storage_only(records.precision(id)) && has_integer_weights(records.precision(id))))
    return;
  std::vector path{Layer::input(id)};
  while (!records.seen(model, path.back())) {
    const NodeId producer = model[model[path.back().node].input(0)].producer;
    if (producer == NodeId::none || !has(model[producer], Trait::moves_values) ||
        data_slots(model[producer]).size() != 1)
      return;
    path.push_back({producer, 0});
  }
  const QuantizerId quantizer = records.seen(model, path.back()).value_or(QuantizerId{});
  for (const Use use : path) {
    records.plan.uses[use] = quantizer;
    if (use != path.back()) records.plan.values[model[use.node].input(0)] = quantizer;
  }
}

/// An operator without weights that merely reads a rounded value is no integer kernel.
bool gives_codes(const Model& model, const Records& records, NodeId id) {
  const ValueId output = model[id].output();
  const NodeId next = model.sole_consumer(output);
  return records.written(output) || (next != NodeId::none && !records.read({next, 0}) &&
                                     has(model[next], Trait::activation) && records.written(model[next].output()));
}

void name_precision(const Model& model, Records& records, NodeId id) {
  const Node& node = model[id];
  records.settle_precision(model, id);
  Kernel& kernel = records.kernels[id];
  const std::vector<Weight> weights = weights_of(model, node);
  const auto is_byte = [&](const Weight& weight) {
    const auto quantizer = records.read({id, weight.slot});
    return quantizer && bit_width(records.plan[*quantizer].encoding.type) == 8;
  };
  const auto count = std::distance(records.plan.uses.lower_bound({id, 0}),
                                   records.plan.uses.lower_bound({id, static_cast<int>(node.inputs.size())}));
  if (is_static(kernel.precision) && !has(node, Trait::product) && count < 2 && !gives_codes(model, records, id))
    kernel.leave_in_float();
  const NodeId before = node.input(0) == ValueId::none ? NodeId::none : model[node.input(0)].producer;
  // After a DQ that stays in the graph, the weights keep theirs, so that the runtime sees the same pattern.
  const bool reads_floats = before == NodeId::none || !has(model[before], Trait::quantized);
  if (!is_quantized(kernel.precision) && reads_floats && !weights.empty() && count == std::ssize(weights) &&
      std::ranges::all_of(weights, is_byte) && !records.plan.notation.float_weights)
    kernel.precision = precision_with({8});
  kernel.is_layer = counts_as_layer(model, id);
  kernel.reason.text = has(node, Trait::quantized)       ? "it is already quantized"
                       : !is_quantized(kernel.precision) ? "the model has it in float"
                                                         : "the model has it so";
}

}  // namespace

Plan import_quantization(Model& model) {
  expand_fake_quant(model);
  if (!may_be_quantized(model) || upgrade_obstacle(model)) return {};
  for (const NodeId id : model.nodes()) remove_if_dead(model, id);
  Records records(Plan{.fingerprint = model.source.fingerprint});
  if (expand_integer_operators(model)) records.plan.notation.format = Format::qoperator;
  expand_moved_codes(model);
  import_guards(model, records.plan);
  import_integer_products(model, records);
  import_blocks(model, records);
  import_constants(model, records);
  import_activations(model, records);
  if (records.plan.quantizers.empty() && records.kernels.empty() && records.plan.guarded.empty() &&
      !is_quantized(model))
    return {};
  infer_types(model);
  for (const NodeId id : model.nodes()) bring_codes_to_layer(model, records, id);
  for (const NodeId id : model.nodes()) name_precision(model, records, id);
  restore_clamps(model, records);
  // A reader in float sees the rounded value anyway.
  std::erase_if(records.plan.uses, [&](const auto& entry) {
    const auto& [use, quantizer] = entry;
    return !is_static(records.precision(use.node)) &&
           records.same(quantizer, records.written(model[use.node].input(use.slot)));
  });
  return std::move(records).close(model);
}

}  // namespace bitwright
