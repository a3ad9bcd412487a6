#include <algorithm>

#include "bitwright/graph/operators.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/draft.h"
#include "bitwright/quant/support.h"

namespace bitwright {
namespace {

/// The runtime carries quantizers across these.
bool lets_quantizers_through(const Model& model, const Node& node) {
  return has(node, Trait::moves_values) || clamp_bounds(model, node).has_value();
}

bool comes_from_codes(const Draft& draft, ValueId id) {
  for (; id != ValueId::none && !draft.plan.values.contains(id); id = draft.model[draft.model[id].producer].input(0)) {
    const NodeId producer = draft.model[id].producer;
    if (producer == NodeId::none || !lets_quantizers_through(draft.model, draft.model[producer])) return false;
  }
  return id != ValueId::none;
}

bool goes_into_codes(const Draft& draft, ValueId id) {
  const Model& model = draft.model;
  for (; draft.static_readers(id).empty(); id = model[model.sole_consumer(id)].output()) {
    const NodeId reader = model.sole_consumer(id);
    if (reader == NodeId::none || !lets_quantizers_through(model, model[reader])) return false;
  }
  return true;
}

/// From opset 21 on, the runtime refuses a model in which it has carried a signed quantizer across such a node.
bool moves_signed_codes(const Draft& draft, const Node& node) {
  constexpr std::array movers{"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"};
  if (std::ranges::none_of(movers, [&](const auto& op) { return node.is(op); })) return false;
  const Model& model = draft.model;
  const ValueId input = node.input(0);
  if (draft.plan.values.contains(input)) return draft.plan[draft.plan.values.at(input)].encoding.type == ElemType::int8;
  const NodeId producer = model[input].producer;
  return producer != NodeId::none && is_dequantize(model[producer]) && !model.constant(model[producer].input(0)) &&
         model[model[producer].input(0)].type.elem == ElemType::int8;
}

void guard_bias(Draft& draft, NodeId id) {
  const Model& model = draft.model;
  const auto layer = as_layer(model, model[id]);
  const NodeId reader = model.sole_consumer(model[id].output());
  if (!layer || layer->takes_bias || !layer->output_rank || reader == NodeId::none || !model[reader].is("Add")) return;
  for (const int slot : data_slots(model[reader])) {
    const Tensor* bias = model.constant(model[reader].inputs[slot]);
    if (bias && bias->rank() < *layer->output_rank) draft.plan.bias_ranks[{reader, slot}] = *layer->output_rank;
  }
}

}  // namespace

void add_guards(Draft& draft) {
  const bool has_integer_convolutions =
      std::ranges::any_of(draft.order, [&](NodeId id) { return draft.is_static(id) && draft.model[id].is("Conv"); });
  const bool has_opset_21 = draft.model.opset() >= first_opset_with_4_bits || !draft.narrowed.empty();
  for (const NodeId id : draft.order) {
    const Node& node = draft.model[id];
    const Precision precision = draft.kernels.at(id).precision;
    const bool is_product = has(node, Trait::product) && !has(node, Trait::quantized);
    if (is_product && draft.is_static(id) && draft.target.guard_matmul_bias) guard_bias(draft, id);

    const bool is_misquantized =
        integer_kernel_fault(draft.model, node) || (is_product && draft.target.guard_float_layers);
    if (is_misquantized && !computes_in_integers(precision) && comes_from_codes(draft, node.input(0)) &&
        goes_into_codes(draft, node.output()))
      draft.plan.guarded.push_back({id, 0});
    if (!draft.target.guard_float_layers) continue;
    if (has_opset_21 && !draft.is_static(id) && moves_signed_codes(draft, node)) draft.plan.guarded.push_back({id, 0});
    if (has_integer_convolutions && needs_channels_first(node) && !draft.model.constant(node.input(0)))
      draft.plan.guarded.push_back({id, 0});
    // The runtime would make it a MatMulNBits, which cuts its input to 8 bits.
    if (const auto layer = as_layer(draft.model, node);
        layer && !layer->convolves && info(precision).activations.bits == 16)
      draft.plan.guarded.push_back(Layer::weight(id));
  }
}

}  // namespace bitwright
