#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/graph/patch.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/importer.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

/// The readers of `old` will read `floats`, through the quantizer.
void take_over(Model& model, Records& records, ValueId old, ValueId floats, const Encoding& encoding) {
  // Half precision holds 8-bit codes too.
  if (const NodeId cast = model.sole_consumer(old); is_cast_to(model, cast, ElemType::float16) &&
                                                    bit_width(encoding.type) == 8 &&
                                                    model[model[cast].output()].output_count == 0) {
    if (const auto halves = try_convert(*model.constant(floats), ElemType::float16)) {
      old = model[cast].output();
      floats = model.add_constant(model[floats].scope, model[floats].name, *halves);
    }
  }
  const QuantizerId quantizer = records.plan.add(
      {encoding.type == ElemType::int32 ? Quantizer::Kind::derived : Quantizer::Kind::weight, encoding});
  for (const Use use : model[old].uses) records.plan.uses[use] = quantizer;
  model.replace_uses(old, floats);
  remove_if_dead(model, model[old].producer);
}

bool can_take_over(const Model& model, ValueId id) {
  return model[id].output_count == 0 &&
         std::ranges::none_of(model[id].uses, [&](Use use) { return is_quantize(model[use.node]); });
}

void import_dequantized(Model& model, Records& records, NodeId id, bool has_four_bits) {
  const Node& node = model[id];
  const NodeId source = model[node.input(0)].producer;
  const bool stays_float =
      source != NodeId::none && is_quantize(model[source]) && model.constant(model[source].input(0));
  if (!stays_float && !model.constant(node.input(0))) return;
  auto encoding = converter_encoding(model, stays_float ? source : id);
  if (!encoding || !can_take_over(model, node.output())) return;
  if (has_four_bits && !nonconformity(*encoding, four_bit_weights)) encoding->codes = four_bit_weights.codes();
  if (!stays_float)
    return take_over(model, records, node.output(), add_decoded(model, node.input(0), *encoding), *encoding);
  const Tensor& floats = *model.constant(model[source].input(0));
  if (floats.type() != ElemType::float32 || encoding_from(model, node.input(1), node.input(2), encoding->type,
                                                          &floats.shape(), node.get_int("axis", 1)) != encoding)
    return;
  records.plan.notation.float_weights = true;
  take_over(model, records, node.output(), model[source].input(0), *encoding);
}

/// The runtime folds stored weights when it loads them, so their layers compute in float whatever they read.
void mark_as_stored(const Model& model, Records& records, const std::vector<Use>& readers, Precision precision) {
  for (const Use use : readers) {
    if (std::ranges::count(weights_of(model, model[use.node]), use.slot, &Weight::slot) > 0)
      records.kernels[use.node].precision = precision;
  }
}

/// (Cast(codes) − zero point) · scales, from the Cast on.
void import_stored_codes(Model& model, Records& records, NodeId cast, const Tensor& codes) {
  NodeId last = model.sole_consumer(model[cast].output());
  ValueId zero_point = ValueId::none;
  const auto operand = [&](NodeId id, std::string_view op) {
    return id != NodeId::none && model[id].is(op) ? model.constant(model[id].input(1)) : nullptr;
  };
  const Tensor* offsets = operand(last, "Sub");
  if (offsets) last = model.sole_consumer(model[last].output());
  const Tensor* scales = operand(last, "Mul");
  if (!scales || scales->rank() > codes.rank() || !can_take_over(model, model[last].output())) return;
  if (offsets) {
    const auto whole = try_convert(*offsets, codes.type());
    if (!whole || (offsets->rank() > 0 && offsets->shape() != scales->shape())) return;
    zero_point = model.add_constant(GraphId::main, "zero_point", *whole);
  }
  const std::int64_t axis = std::ranges::find(scales->shape(), scales->size()) - scales->shape().end();
  if (axis == 0 && scales->size() > 1) return;
  const auto encoding = encoding_from(model, model[last].input(1), zero_point, codes.type(), &codes.shape(), axis);
  if (!encoding) return;
  std::vector<Use> readers = model[model[last].output()].uses;
  take_over(model, records, model[last].output(), add_decoded(model, model[cast].input(0), *encoding), *encoding);
  std::erase_if(readers, [&](Use use) { return weights_of(model, model[use.node]).size() != 1; });
  mark_as_stored(model, records, readers, precision_with({8}));
}

void import_stored_halves(Model& model, Records& records, NodeId cast, const Tensor& halves) {
  const ValueId old = model[cast].output();
  const std::vector<Use> readers = model[old].uses;
  if (model[old].output_count > 0) return;
  const ValueId floats = model.add_constant(model[old].scope, without_code_suffix(model[model[cast].input(0)].name),
                                            convert(halves, ElemType::float32));
  model.replace_uses(old, floats);
  remove_if_dead(model, cast);
  mark_as_stored(model, records, readers, precision_with(NumberFormat::ieee_float(16)));
}

/// Makes constants of the codes that are stored in 4 bits, which it returns, as another's transpose, or
/// behind a Cast to int32.
std::set<ValueId> unfold_codes(Model& model) {
  std::set<ValueId> four_bit;
  for (const NodeId id : model.nodes()) {
    const ValueId output = model[id].output();
    const Tensor* stored = model.constant(model[id].input(0));
    if (!stored || output == ValueId::none || model[output].output_count > 0) continue;
    const bool widens = stored->type() == ElemType::int4 && is_cast_to(model, id, ElemType::int8);
    if (bit_width(stored->type()) == 8 && is_cast_to(model, id, ElemType::int32) &&
        is_cast_to(model, model.sole_consumer(output), ElemType::float32)) {
      model.replace_uses(output, model[id].input(0));
      remove_if_dead(model, id);
      continue;
    }
    const auto order = bit_width(stored->type()) == 8 || stored->type() == ElemType::float16
                           ? permutation_of(model, model[id])
                           : std::nullopt;
    if (!widens && !(order && is_cast_to(model, model.sole_consumer(output), ElemType::float32))) continue;
    const ValueId codes = model.add_constant(model[output].scope, model[widens ? model[id].input(0) : output].name,
                                             order ? transposed(*stored, *order) : from_int4(*stored));
    if (widens) four_bit.insert(codes);
    model.replace_uses(output, codes);
    remove_if_dead(model, id);
  }
  return four_bit;
}

}  // namespace

void import_constants(Model& model, Records& records) {
  const std::set<ValueId> four_bit = unfold_codes(model);
  for (const NodeId id : model.nodes()) {
    if (!model.contains(id)) continue;
    if (is_dequantize(model[id])) import_dequantized(model, records, id, four_bit.contains(model[id].input(0)));
    const Tensor* stored = is_cast_to(model, id, ElemType::float32) ? model.constant(model[id].input(0)) : nullptr;
    if (!stored || stored->rank() < 2) continue;
    if (stored->type() == ElemType::float16)
      import_stored_halves(model, records, id, Tensor(*stored));
    else if (stored->type() == ElemType::int8 || stored->type() == ElemType::uint8)
      import_stored_codes(model, records, id, Tensor(*stored));
  }
}

}  // namespace bitwright
