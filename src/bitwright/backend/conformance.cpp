#include "bitwright/backend/conformance.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/plan/records.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/import.h"
#include "bitwright/quant/operator_forms.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {
namespace {

bool is_near(float a, float b) { return std::abs(a - b) <= 1e-5F * std::max(a, b); }

bool allows_offsets(const Target& target) {
  return std::ranges::count(enabled_passes(target.rewrites), "make-asymmetric", &Pass::name) > 0;
}

class Checker {
 public:
  Checker(const Model& model, const Records& records, const Target& target, std::vector<Violation>& found)
      : model_(model), records_(records), target_(target), found_(found), allows_offsets_(allows_offsets(target)) {}

  void check(NodeId id) {
    id_ = id;
    const Node& node = model_[id];
    if (has(node, Trait::quantized)) return;
    check_form();
    if (records_.absorbed.contains(id)) return;
    const Precision precision = records_.precision(id);
    if (!target_.subgraphs && node.scope != GraphId::main && records_.has_any(model_, id))
      report("it is quantized inside a sub-graph");
    if (is_quantized(precision) && !is_static(precision) && !target_.offers(precision))
      report("it is {}, which {} does not offer", to_string(precision), target_.name);
    check_activations();
    if (const auto layer = as_layer(model_, node); layer && records_.read(Layer::weight(id))) check_layer(*layer);
    if (is_static(precision) && support(id)) return check_kernel(*support(id));
    const bool computes = is_float(type_of(node.output())) && !is_fused(id);
    if (computes_in_integers(precision) && has(node, Trait::product) && !support(id)) {
      report("{} has no {} kernel for it", target_.name, to_string(precision));
    } else if (!target_.float_operators && computes) {
      report("it computes in float, which {} cannot", target_.name);
    }
  }

 private:
  template <class... Args>
  void report(fmt::format_string<Args...> rule, Args&&... args) {
    found_.push_back({model_.label(id_), model_.user_op(id_), fmt::format(rule, std::forward<Args>(args)...)});
  }

  ElemType type_of(ValueId id) const { return id == ValueId::none ? ElemType::undefined : model_[id].type.elem; }

  const Encoding* encoding(std::optional<QuantizerId> id) const { return id ? &records_.plan[*id].encoding : nullptr; }

  const OperatorSupport* support(NodeId id) const {
    const Precision precision = records_.precision(id);
    // A target whose ordinary activations have 16 bits has no wide precision of its own.
    const bool is_ordinary = is_static(precision) && !is_narrow(precision) &&
                             bit_width(target_.activations.type) == 16 && !target_.offers(precision);
    const Precision offered = is_ordinary ? target_.first_static() : precision;
    return target_.offers(offered) ? target_.kernel(model_[id].op, offered) : nullptr;
  }

  /// Returns true if the node runs in the kernel of one before it, with no rounding between.
  bool is_fused(NodeId id) const {
    constexpr std::size_t longest = 8;
    std::vector<std::string> ops{model_[id].op};
    while (ops.size() < longest) {
      const auto& inputs = model_[id].inputs;
      const auto inner = std::ranges::find_if(inputs, [&](ValueId input) {
        return model_.sole_consumer(input) == id && model_[input].producer != NodeId::none && !records_.written(input);
      });
      if (inner == inputs.end()) return false;
      id = model_[*inner].producer;
      const OperatorSupport* head = is_static(records_.precision(id)) ? support(id) : nullptr;
      const auto joins = [&](const std::string& op) { return head->fuses.contains(op) || head->absorbs.contains(op); };
      if (head && std::ranges::all_of(ops, joins)) return true;
      ops.insert(ops.begin(), model_[id].op);
      const auto starts_so = [&](const auto& group) { return std::ranges::mismatch(ops, group).in1 == ops.end(); };
      if (head && std::ranges::any_of(target_.supergroups, starts_so)) return true;
    }
    return false;
  }

  /// Returns the value's encoding, or that of its restored clamp.
  const Encoding* result_encoding(ValueId id) const {
    const NodeId next = model_.sole_consumer(id);
    return encoding(records_.written(records_.absorbed.contains(next) ? model_[next].output() : id));
  }

  Scheme scheme_for(const Encoding& own, const Scheme& usual) const {
    return own.type == ElemType::float8 && target_.offers(Precision::w8a8_fp8) ? float8_scheme : usual;
  }

  void check_activation(const Encoding& own, ValueId id, bool may_have_offset) {
    const bool is_wide = bit_width(own.type) == 16 && target_.offers(precision_of({{16}}));
    Scheme scheme = is_wide ? target_.wide_activations : scheme_for(own, target_.activations);
    const auto writer = model_[id].producer == NodeId::none ? target_.operators.end()
                                                            : target_.operators.find(model_[model_[id].producer].op);
    if (writer != target_.operators.end())
      scheme.symmetric = scheme.symmetric && writer->second.symmetric.value_or(true);
    if (allows_offsets_ && may_have_offset) scheme.symmetric = false;
    if (const auto complaint = nonconformity(own, scheme)) report("'{}' {}", model_[id].name, *complaint);
  }

  void check_form() {
    const Node& node = model_[id_];
    const auto rules = target_.operators.find(node.op);
    if (rules == target_.operators.end() || !records_.has_any(model_, id_)) return;
    if (const auto form = lacked_form(model_, node, rules->second, encoding(records_.read({id_, 0})),
                                      encoding(records_.written(node.output()))))
      report("{}", *form);
    if (const auto form = fallback_form(model_, node, rules->second, !is_narrow(records_.precision(id_))))
      report("the NPU leaves it to the CPU, as {}", *form);
  }

  void check_activations() {
    const Node& node = model_[id_];
    for (const int slot : data_slots(node)) {
      const ValueId input = node.inputs[slot];
      const Encoding* own = encoding(records_.read({id_, slot}));
      const bool is_weight = model_.constant(input) && (as_layer(model_, node) || !is_static(records_.precision(id_)));
      if (own && !is_weight) check_activation(*own, input, !pads_input(model_, node));
    }
    for (const ValueId output : node.outputs) {
      const Encoding* own = output == ValueId::none ? nullptr : encoding(records_.written(output));
      const auto is_checked = [&](Use use) { return records_.read(use).has_value(); };
      if (own && std::ranges::none_of(model_[output].uses, is_checked)) check_activation(*own, output, true);
    }
  }

  void check_weights(const Layer& layer, const Encoding& weights) {
    const std::string& op = model_[id_].op;
    if (const auto complaint = nonconformity(weights, scheme_for(weights, target_.weights_of(op))))
      report("its weight {}", *complaint);
    if (const auto codes = target_.weights_of(op).custom_codes; codes && weights.type == target_.weights.type) {
      const auto [least, most] = std::ranges::minmax(to_vector<std::int32_t>(encode(layer.weights, weights)));
      if (least < codes->min || most > codes->max)
        report("its weight has codes beyond {} to {}", codes->min, codes->max);
    }
    if (weights.axis && !target_.per_channel_for(op))
      report("its weight has a scale per channel, and may have only one");
    if (weights.axis && weights.axis != layer.channel_axis)
      report("its weight's scales run along axis {}, not {}", *weights.axis, layer.channel_axis);
    const Precision precision = records_.precision(id_);
    if (!target_.pair_sum_limit || weights.type != ElemType::int8 || layer.depthwise() ||
        widths_of(precision) != Widths{{8}, NumberFormat{8}})
      return;
    if (const int sum = largest_pair_sum(layer, encode(layer.weights, weights), target_.pairs_per_position);
        sum > *target_.pair_sum_limit)
      report("two neighbouring weight codes sum to {}, over {}, so its products can saturate", sum,
             *target_.pair_sum_limit);
  }

  void check_layer(const Layer& layer) {
    const Encoding& weights = *encoding(records_.read(Layer::weight(id_)));
    check_weights(layer, weights);
    const Encoding* input = encoding(records_.read(Layer::input(id_)));
    const Encoding* bias = encoding(records_.read(Layer::bias(id_)));
    if (!input || model_[id_].input(2) == ValueId::none || !is_static(records_.precision(id_))) return;
    if ((target_.float_bias_for(model_[id_].op) || is_float8(records_.precision(id_))) == (bias != nullptr))
      return report("its bias is {}", bias ? "quantized, and must be float" : "float, and must be int32");
    for (std::size_t i = 0; bias && i < std::max(bias->scales.size(), weights.scales.size()); ++i) {
      if (bias->type != ElemType::int32 ||
          !is_near(bias->scales[i % bias->scales.size()], input->scales[0] * weights.scales[i % weights.scales.size()]))
        return report("its bias is not int32 at its input's scale times its weight's");
    }
  }

  void check_output(const OperatorSupport& rules, const Encoding& output) {
    const bool interpolates = has(model_[id_], Trait::expands) && !has(model_[id_], Trait::moves_values);
    const auto differs = [&](int slot) {
      const Encoding* input = encoding(records_.read({id_, slot}));
      return input && *input != output;
    };
    if (rules.same_scale && (!interpolates || rules.interpolates) &&
        std::ranges::any_of(data_slots(model_[id_]), differs))
      report("it only moves codes, and its input and output are encoded differently");
    const auto fixed = rules.fixed_output.find(records_.precision(id_));
    if (fixed != rules.fixed_output.end() &&
        !(is_near(output.scales[0], fixed->second.scale) && output.zero_point == fixed->second.zero_point))
      report("its output must have the scale {} and the zero point {}", fixed->second.scale, fixed->second.zero_point);
    const float step = output.scales[0];
    if (rules.output_range &&
        (output.range().min > rules.output_range->min + step || output.range().max < rules.output_range->max - step))
      report("its output must cover {} to {}", rules.output_range->min, rules.output_range->max);
    if (rules.output_min && output.range().min > *rules.output_min + step)
      report("its output must reach down to {}", *rules.output_min);
    const bool is_symmetric = rules.symmetric.value_or(target_.activations_at(records_.precision(id_)).symmetric);
    if (rules.output_min && !is_symmetric && output.range().min < std::min(*rules.output_min, 0.0F) - step / 2)
      report("its output's range must start at {}, and starts at {:.3g}", *rules.output_min, output.range().min);
  }

  void check_kernel(const OperatorSupport& rules) {
    const Node& node = model_[id_];
    const auto comes_from_layer = [&](ValueId input) {
      const NodeId producer = model_[input].producer;
      return model_.sole_consumer(input) == id_ && producer != NodeId::none && has(model_[producer], Trait::product) &&
             is_static(records_.precision(producer));
    };
    if (rules.skip_input_only && std::ranges::any_of(node.inputs, comes_from_layer))
      report("both of its operands are quantized, so it cannot join the layer before it");
    for (const ValueId output : node.outputs) {
      if (output == ValueId::none || !model_[output].used()) continue;
      const NodeId next = model_.sole_consumer(output);
      if (const Encoding* own = result_encoding(output)) {
        check_output(rules, *own);
      } else if (!rules.float_output && (has(node, Trait::product) || !target_.float_operators) &&
                 (next == NodeId::none || !is_fused(next))) {
        report("its output is not quantized, and its kernel gives no floats");
      }
    }
  }

  const Model& model_;
  const Records& records_;
  const Target& target_;
  std::vector<Violation>& found_;
  bool allows_offsets_;
  NodeId id_ = NodeId::none;
};

/// Adds one violation for each DQ that reads a constant with other parameters than the first one does.
void check_shared_codes(const Model& model, const Target& target, std::vector<Violation>& found) {
  std::map<ValueId, std::optional<Encoding>> first;
  for (const NodeId id : model.nodes()) {
    const ValueId codes = model[id].input(0);
    if (!is_dequantize(model[id]) || !model.constant(codes)) continue;
    const auto encoding = converter_encoding(model, id);
    if (first.emplace(codes, encoding).first->second == encoding) continue;
    const std::vector<Use>& readers = model[model[id].output()].uses;
    const NodeId reader = readers.empty() ? id : readers[0].node;
    found.push_back({model.label(reader), model[reader].op,
                     fmt::format("it reads the codes '{}' with a second scale, and {} keeps one for each constant",
                                 model[codes].name, target.name)});
  }
}

}  // namespace

std::vector<Violation> violations_of(const Model& quantized, const Target& target) {
  std::vector<Violation> found;
  for (const NodeId id : quantized.nodes()) {
    const Node& node = quantized[id];
    const bool is_integer = has(node, Trait::quantized) && !is_quantize(node) && !is_dequantize(node);
    if (target.unsupported.contains(node.op) || (is_integer && !target.integer_operators))
      found.push_back(
          {quantized.label(id), node.op,
           fmt::format("{} does not run this operator{}", target.name, is_integer ? "; write Q and DQ" : "")});
  }
  if (!target.shared_codes) check_shared_codes(quantized, target, found);
  Model model = quantized;
  const Records records(import_quantization(model));
  Checker checker(model, records, target, found);
  for (const NodeId id : model.nodes()) checker.check(id);
  return found;
}

std::optional<std::string> shape_warning(const Model& model, const Target& target) {
  for (const Port& port : model.inputs()) {
    if (!target.fixed_shapes || port.type.fixed_shape()) continue;
    const auto dims = port.type.dims.value_or(std::vector<Dim>{});
    const auto open = std::ranges::find_if_not(dims, &Dim::fixed);
    const bool has_symbol = open != dims.end() && !open->symbol.empty();
    return fmt::format("{} needs fixed shapes, and the input '{}' is {}; fix them with --fix-shape, as in {}",
                       target.name, port.name, to_string(port.type),
                       has_symbol ? open->symbol + "=1" : port.name + "=1,3,224,224");
  }
  return std::nullopt;
}

}  // namespace bitwright
