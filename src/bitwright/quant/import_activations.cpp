#include <algorithm>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/graph/patch.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/importer.h"

namespace bitwright {
namespace {

class ActivationImporter {
 public:
  ActivationImporter(Model& model, Records& records) : model_(model), records_(records) {}

  void import_pairs(NodeId id) {
    auto encoding = converter_encoding(model_, id);
    const ValueId source = model_[id].input(0);
    if (!encoding || encoding->type == ElemType::int32 || model_.constant(source)) return;
    const Encoding unclipped = *encoding;
    const ValueId codes = after_clip(model_[id].output(), *encoding);
    const auto undoes = [&](Use use) {
      return use.slot == 0 && is_dequantize(model_[use.node]) && converter_encoding(model_, use.node) == unclipped;
    };
    const auto is_float_again = [&](Use use) { return undoes(use) || has(model_[use.node], Trait::reads_shape); };
    const std::vector<Use> readers = model_[codes].uses;
    const bool folds = model_[codes].output_count == 0 && std::ranges::all_of(readers, is_float_again);
    if (!folds && *encoding != unclipped) return;
    model_.set_type(source, {ElemType::float32, model_[source].type.dims});
    const QuantizerId quantizer = quantizer_for(source, *encoding);
    if (!records_.written(source) && model_[source].producer != NodeId::none && is_only_quantized(source, unclipped))
      records_.plan.values[source] = quantizer;
    if (!folds) return;
    records_.plan.notation.contrib_qdq |= !model_[id].domain.empty() && bit_width(encoding->type) == 8;
    for (const Use use : readers) {
      if (undoes(use)) {
        bypass(use.node, source, quantizer);
      } else {
        model_.set_input(use, source);
      }
    }
    remove_if_dead(model_, model_[codes].producer);
  }

  /// A DQ whose codes come from an input, or from an operator that stays in the graph.
  void import_lone_dequantize(NodeId id) {
    const auto encoding = converter_encoding(model_, id);
    if (encoding && !encoding->axis && encoding->type != ElemType::int32 && !model_.constant(model_[id].input(0)))
      note_readers(model_[id].output(), records_.plan.add({Quantizer::Kind::fixed, *encoding}));
  }

 private:
  /// A Clip of the codes narrows the encoding.
  ValueId after_clip(ValueId codes, Encoding& encoding) const {
    const NodeId clip = model_.sole_consumer(codes);
    if (clip == NodeId::none || !model_[clip].is("Clip")) return codes;
    const Ints low = integers_of(model_, model_[clip].input(1)).value_or(Ints{});
    const Ints high = integers_of(model_, model_[clip].input(2)).value_or(Ints{});
    if (low.size() != 1 || high.size() != 1 || low[0] > encoding.zero_point || high[0] < encoding.zero_point)
      return codes;
    encoding.codes = {static_cast<std::int32_t>(low[0]), static_cast<std::int32_t>(high[0])};
    return model_[clip].output();
  }

  bool is_only_quantized(ValueId id, const Encoding& encoding) const {
    return model_[id].output_count == 0 && std::ranges::all_of(model_[id].uses, [&](Use use) {
             return has(model_[use.node], Trait::reads_shape) ||
                    (is_quantize(model_[use.node]) && converter_encoding(model_, use.node) == encoding);
           });
  }

  /// Equal encodings of one value, or across an operator that moves it, are one quantizer.
  QuantizerId quantizer_for(ValueId source, const Encoding& encoding) {
    std::vector<QuantizerId>& own = quantizers_[source];
    const auto is_equal = [&](QuantizerId id) { return records_.plan[id].encoding == encoding; };
    if (const auto known = std::ranges::find_if(own, is_equal); known != own.end()) {
      records_.plan.notation.dedicated_pairs = true;
      return *known;
    }
    const NodeId producer = model_[source].producer;
    const auto moved = producer != NodeId::none && has(model_[producer], Trait::moves_values)
                           ? records_.read({producer, 0})
                           : std::nullopt;
    return own.emplace_back(moved && is_equal(*moved) ? *moved
                                                      : records_.plan.add({Quantizer::Kind::observed, encoding}));
  }

  void note_readers(ValueId id, QuantizerId quantizer) {
    for (const Use use : model_[id].uses) {
      if (!has(model_[use.node], Trait::reads_shape) && !is_quantize(model_[use.node]))
        records_.plan.uses[use] = quantizer;
    }
  }

  void bypass(NodeId dequantize, ValueId source, QuantizerId quantizer) {
    const ValueId floats = model_[dequantize].output();
    note_readers(floats, quantizer);
    const bool is_rounded = records_.same(records_.written(source), quantizer);
    const auto requantizes = [&](Use use) { return is_quantize(model_[use.node]); };
    if (!is_rounded && (model_[floats].output_count > 0 || std::ranges::any_of(model_[floats].uses, requantizes))) {
      // These have no input that could hold a record, so a value of its own carries it.
      model_.set_type(floats, model_[source].type);
      model_.insert_before(dequantize, {"Identity", {source}, {floats}});
      records_.plan.values[floats] = quantizer;
    } else {
      if (is_rounded && model_[source].name.starts_with(model_[floats].name + "_"))
        model_.set_name(source, model_[floats].name);
      model_.replace_uses(floats, source);
    }
    model_.remove(dequantize);
  }

  Model& model_;
  Records& records_;
  std::map<ValueId, std::vector<QuantizerId>> quantizers_;
};

}  // namespace

void import_activations(Model& model, Records& records) {
  ActivationImporter importer(model, records);
  for (const NodeId id : model.nodes()) {
    if (model.contains(id) && is_quantize(model[id])) importer.import_pairs(id);
    if (model.contains(id) && is_dequantize(model[id])) importer.import_lone_dequantize(id);
  }
}

}  // namespace bitwright
