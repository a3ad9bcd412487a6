#include <algorithm>
#include <ranges>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/plan/blocks.h"
#include "bitwright/quant/draft.h"
#include "bitwright/quant/operator_forms.h"
#include "bitwright/quant/support.h"
#include "bitwright/quant/tables.h"

namespace bitwright {
namespace {

/// An operand this many times narrower than the sum would keep two bits of its own.
constexpr float mask_ratio = 64;

float span_of(const Draft& draft, ValueId id) {
  const Range range = draft.observed.at(id)->whole.range.value_or(Range{}).united({});
  return range.max - range.min;
}

std::optional<Reason> calibration_obstacle(const Draft& draft, NodeId id) {
  const Model& model = draft.model;
  const Node& node = model[id];
  const Config& config = draft.rules.at(id).config;
  const OperatorSupport& support = draft.support(id);
  std::vector<ValueId> needed;
  for (const int slot : data_slots(node)) {
    if (!config.input && !model.constant(node.inputs[slot]) && !draft.float_inputs.contains({id, slot}))
      needed.push_back(node.inputs[slot]);
  }
  const bool is_given =
      config.output || support.output_range || support.fixed_output.contains(draft.rules.at(id).precision());
  if (!is_given && (!support.same_scale || joins_codes(node, support)) && !support.float_output)
    needed.push_back(draft.results(id)[0]);
  if (!std::ranges::all_of(needed, [&](ValueId value) { return draft.observed.contains(value); })) {
    const KnownEncodings* known = draft.options.known;
    if (!draft.statistics && (!known || known->activations.empty()) && has(node, Trait::product)) {
      fail("{} needs the ranges of activations, as for '{}'; give samples with --data or statistics with --stats{}",
           to_string(draft.rules.at(id).precision()), model.label(id),
           draft.target.offers(Precision::w8_dynamic) ? ", or choose w8-dynamic or w8" : "");
    }
    const auto is_unlisted = [&](ValueId value) {
      return !draft.observed.contains(value) && draft.unlisted.contains(value);
    };
    return std::ranges::any_of(needed, is_unlisted)
               ? Reason{"neither statistics nor encodings cover it", Reason::Kind::no_range}
               : Reason{"calibration never reached it", Reason::Kind::unreached};
  }
  if (has(node, Trait::product)) return std::nullopt;
  const auto is_masked = [&](ValueId value) {
    const float span = span_of(draft, value);
    return draft.observed.at(value)->non_finite > 0 || (node.is("Add") && !support.skip_input_only && span > 0 &&
                                                        span * mask_ratio < span_of(draft, needed.back()));
  };
  return std::ranges::any_of(needed, is_masked)
             ? std::optional(Reason{"its operands differ too much in size, as with a mask"})
             : std::nullopt;
}

std::int64_t weight_count(const Model& model, const Node& node) {
  std::int64_t count = 0;
  for (const Weight& weight : weights_of(model, node)) count += model.constant(node.inputs[weight.slot])->size();
  return count;
}

std::optional<std::string> reason_for_more_bits(const Draft& draft, NodeId id, const std::set<NodeId>& vocabulary) {
  const NodeRule& rule = draft.rules.at(id);
  if (draft.options.spared.contains(id)) return "rounding around it costs the most accuracy";
  if (!info(rule.precision()).has_blocks) return std::nullopt;
  const int bits = info(rule.precision()).weights.bits;
  if (bits < 8 && vocabulary.contains(id) && rule.kind <= RuleKind::global && !draft.options.narrow_vocabulary)
    return fmt::format("a vocabulary seldom bears {} bits", bits);
  return block_obstacle(draft.model, draft.model[id], rule.config.block_size.value_or(default_block_size));
}

/// For a node that cannot have the precision of its rule.
Precision fallback_precision(const Draft& draft, NodeId id, bool is_imported) {
  const auto can_have = [&](Precision precision) {
    return draft.target.offers(precision) && !obstacle_to(precision, draft.model, id, draft.target, is_imported);
  };
  const auto spared = draft.options.spared.find(id);
  if (spared != draft.options.spared.end() && can_have(spared->second)) return spared->second;
  const Config& config = draft.rules.at(id).config;
  if (has_blocks(config.precision_or_float()) && draft.options.has_8_bit_blocks && can_have(Precision::w8_blocks) &&
      !block_obstacle(draft.model, draft.model[id], BlockFormat::of(config).size))
    return Precision::w8_blocks;
  return has_integer_weights(draft.rules.at(id).precision()) && can_have(Precision::w8) ? Precision::w8
                                                                                        : Precision::float32;
}

/// The best that the node could do by itself.
Kernel first_choice(const Draft& draft, NodeId id, const std::optional<std::string>& opset_obstacle,
                    const std::set<NodeId>& vocabulary) {
  const Model& model = draft.model;
  const NodeRule& rule = draft.rules.at(id);
  Kernel kernel{.node = id,
                .precision = rule.precision(),
                .is_layer = counts_as_layer(model, id) || rule.kind > RuleKind::global};
  const Reason::Kind by_rule = rule.kind == RuleKind::name ? Reason::Kind::name_rule : Reason::Kind::other;
  if (!is_quantized(kernel.precision)) {
    kernel.reason = {rule.kind == RuleKind::none ? "no rule selects it" : rule.name + " leaves it in float", by_rule};
    return kernel;
  }
  const auto storage = draft.options.float_storage;
  if (storage && draft.options.known->float_layers.contains(id) && rule.kind <= RuleKind::global) {
    kernel.leave_in_float("the model has it in float");
    if (draft.target.offers(*storage) && weight_count(model, model[id]) >= least_stored_weights &&
        !obstacle_to(*storage, model, id, draft.target, true))
      kernel.precision = *storage;
    return kernel;
  }
  // Where its encodings are known, a layer that reads a DQ is no longer quantized in the graph.
  const bool is_imported = draft.known_weights(Layer::weight(id)) != nullptr;
  auto limit = obstacle_to(kernel.precision, model, id, draft.target, is_imported);
  if (!limit && computes_in_integers(kernel.precision)) limit = opset_obstacle;
  if (!limit && is_float8(kernel.precision)) limit = upgrade_obstacle(model, first_opset_with_float8);
  auto obstacle = !limit && is_static(kernel.precision) ? calibration_obstacle(draft, id) : std::nullopt;
  if (!limit && !obstacle) limit = reason_for_more_bits(draft, id, vocabulary);
  if (limit) obstacle = Reason{*limit};
  kernel.reason = obstacle.value_or(Reason{rule.name + " asks for it", by_rule});
  if (obstacle) kernel.precision = fallback_precision(draft, id, is_imported);

  const bool stored = is_quantized(kernel.precision) && !computes_in_integers(kernel.precision);
  if (stored && weight_count(model, model[id]) < draft.options.least_stored_weights)
    kernel.leave_in_float("it has too few weights to save anything");
  return kernel;
}

/// Rounding a tiny table, such as a BERT's two token types, saves no size to speak of and still adds its error.
void spare_tiny_tables(Draft& draft) {
  const Model& model = draft.model;
  std::int64_t all = 0;
  for (const NodeId id : draft.order) all += weight_count(model, model[id]);
  for (auto& [id, kernel] : draft.kernels) {
    if (kernel.precision == Precision::w8 && model[id].is("Gather") && draft.rules.at(id).kind <= RuleKind::global &&
        !draft.known_weights({id, 0}) && weight_count(model, model[id]) < all / 10'000)
      kernel.leave_in_float("it has too few weights to save anything");
  }
}

/// A target without floats runs an operator in 8 bits if it has no wider kernel for it.
void narrow_if_needed(NodeRule& rule, const std::string& op, const Target& target) {
  if (!target.float_operators && is_static(rule.precision()) && info(rule.precision()).activations.bits > 8 &&
      !target.kernel(op, rule.precision()) && target.kernel(op, target.first_static()))
    rule.config.precision = target.first_static();
}

/// Whether an integer layer gives this node alone one operand, and the other is computed too. That one stays unrounded.
bool leave_layer_operand_float(Draft& draft, NodeId id) {
  const Model& model = draft.model;
  const Node& node = model[id];
  if (node.inputs.size() != 2 || model.constant(node.input(0)) || model.constant(node.input(1))) return false;
  for (const int slot : {0, 1}) {
    const NodeId producer = model[node.input(slot)].producer;
    if (model.sole_consumer(node.input(slot)) == id && draft.is_static(producer) &&
        has(model[producer], Trait::product))
      return draft.float_inputs.insert({id, slot}).second;
  }
  return false;
}

/// Whether some input exists only as codes, so that running in float would need a conversion.
bool follows_codes(const Draft& draft, NodeId id) {
  const Model& model = draft.model;
  return std::ranges::any_of(data_slots(model[id]), [&](int slot) {
    NodeId producer = model[model[id].inputs[slot]].producer;
    if (producer != NodeId::none && clamp_bounds(model, model[producer]))
      producer = model[model[producer].input(0)].producer;
    return draft.is_static(producer) && !draft.support(producer).float_output &&
           model[producer].scope == model[id].scope &&
           std::ranges::count(draft.results(producer), model[id].inputs[slot]) > 0;
  });
}

/// Whether the target or a rule for its result asks for integers here, wherever that is.
bool is_wanted(const Draft& draft, NodeId id) {
  return draft.support(id).anywhere || std::ranges::any_of(draft.results(id), [&](ValueId result) {
           return draft.result_rule(id, result) != nullptr;
         });
}

/// Operators without weights run in integers only on the way from one integer layer to another. Elsewhere, as in a
/// decoding tail, 8 bits would cost accuracy and gain nothing.
void keep_links_between_layers(Draft& draft) {
  std::vector<NodeId> links;
  std::ranges::copy_if(draft.order, back_inserter(links), [&](NodeId id) {
    return draft.is_static(id) && !has(draft.model[id], Trait::product) && !is_wanted(draft, id);
  });
  const auto leads_on = [&](NodeId id) {
    return std::ranges::any_of(draft.results(id),
                               [&](ValueId result) { return !draft.static_readers(result).empty(); });
  };
  bool changed = true;
  const auto demote = [&](NodeId id, const char* reason) {
    draft.kernels.at(id).leave_in_float(reason);
    changed = true;
  };
  while (std::exchange(changed, false)) {
    for (const NodeId id : links) {
      if (draft.is_static(id) && !follows_codes(draft, id)) demote(id, "its input is float");
    }
    for (const NodeId id : links | std::views::reverse) {
      if (draft.is_static(id) && !leads_on(id)) demote(id, "no integer layer follows it");
    }
  }
  // Moving codes loses nothing, and is quicker than moving floats.
  for (const NodeId id : links) {
    if (draft.support(id).same_scale && !joins_codes(draft.model[id], draft.support(id)) && follows_codes(draft, id)) {
      draft.kernels[id].precision = draft.rules.at(id).precision();
      draft.kernels[id].reason = {"it only moves codes"};
    }
  }
}

}  // namespace

void place_kernels(Draft& draft) {
  const std::set<NodeId> vocabulary = vocabulary_nodes(draft.model);
  const auto opset_obstacle = upgrade_obstacle(draft.model);
  for (const Port& port : draft.model.inputs()) {
    if (!draft.target.quantize_inputs)
      draft.float_inputs.insert(draft.model[port.value].uses.begin(), draft.model[port.value].uses.end());
  }
  for (const NodeId id : draft.order) {
    narrow_if_needed(draft.rules.at(id), draft.model[id].op, draft.target);
    const OperatorSupport* support = draft.target.kernel(draft.model[id].op, draft.rules.at(id).precision());
    const bool joins_layer = support && support->skip_input_only && leave_layer_operand_float(draft, id);
    if (const Notation& notation = draft.target.notation;
        is_float8(draft.rules.at(id).precision()) && (notation.format != Format::qdq || notation.contrib_qdq))
      fail("only the standard Q and DQ have 8-bit floats; leave out --format, or give another precision");
    draft.kernels[id] = first_choice(draft, id, opset_obstacle, vocabulary);
    if (!draft.is_static(id)) continue;
    if (draft.support(id).same_scale && draft.float_inputs.contains({id, 0})) {
      draft.kernels.at(id).leave_in_float("its input is float");
    } else if (draft.support(id).skip_input_only && !joins_layer) {
      draft.kernels.at(id).leave_in_float("it joins no integer layer with another activation");
    }
  }
  keep_links_between_layers(draft);
  spare_tiny_tables(draft);
}

}  // namespace bitwright
