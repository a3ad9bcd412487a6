#include <algorithm>
#include <limits>
#include <ranges>

#include "bitwright/core/convert.h"
#include "bitwright/core/disjoint_sets.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"
#include "bitwright/observe/ranges.h"
#include "bitwright/onnx/kept_state.h"
#include "bitwright/quant/draft.h"
#include "bitwright/quant/operator_forms.h"

namespace bitwright {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Values that share one quantizer.
struct Group {
  /// Those whose ranges count. The rest only hold these values, moved.
  std::vector<ValueId> sources;
  /// The strongest rule among the kernels that read or write it.
  const NodeRule* rule = nullptr;
  std::optional<FixedEncoding> fixed;
  /// The value whose own rule decides, and that rule.
  std::string ruled;
  const TensorRule* tensor_rule = nullptr;
  /// What the clamps before it demand.
  Bounds bounds{-infinity, infinity};
  /// What the target demands of the kernel that writes it.
  std::optional<Range> range;
  std::optional<float> min;
  std::optional<bool> symmetric;

  bool is_constrained() const { return range || min; }
};

/// Plans the kernels of one precision. Where they meet another's, each side has a quantizer of its own.
class ActivationPlanner {
 public:
  ActivationPlanner(Draft& draft, Precision precision) : draft_(draft), model_(draft.model), precision_(precision) {}

  void run() {
    std::vector<NodeId> kernels;
    std::ranges::copy_if(draft_.order, back_inserter(kernels),
                         [&](NodeId id) { return draft_.kernels.at(id).precision == precision_; });
    for (const NodeId id : kernels) enrol(id);
    for (const NodeId id : kernels) {
      if (joins(id) || (has(model_[id], Trait::moves_values) && !draft_.support(id).same_scale)) share_across_join(id);
    }
    for (const NodeId id : kernels) {
      if (!absorbed_.contains(id)) record(id);
    }
    if (draft_.target.quantize_outputs && !kernels.empty()) record_outputs(draft_.rules.at(kernels.back()));
  }

 private:
  Group& group_of(ValueId id) { return groups_.try_emplace(shared_.root(id), Group{{id}}).first->second; }

  bool joins(NodeId id) const { return joins_codes(model_[id], draft_.support(id)); }

  std::vector<Use> computed_inputs(NodeId id) const {
    std::vector<Use> uses;
    for (const int slot : data_slots(model_[id])) {
      if (!model_.constant(model_[id].inputs[slot]) && !draft_.float_inputs.contains({id, slot}))
        uses.push_back({id, slot});
    }
    return uses;
  }

  /// A kernel that can give floats does, unless some reader would quantize them anyway.
  bool writes_codes(NodeId id) const {
    return !draft_.support(id).float_output || draft_.rules.at(id).config.output ||
           draft_.result_rule(id, draft_.results(id)[0]) || !draft_.static_readers(draft_.results(id)[0]).empty();
  }

  void touch(ValueId id, const NodeRule& rule, const std::optional<FixedEncoding>& fixed) {
    Group& group = group_of(id);
    if (!group.rule || rule.kind > group.rule->kind) group.rule = &rule;
    if (!fixed) return;
    if (group.fixed && group.fixed != fixed)
      fail("rules fix two different scales for '{}'; make them agree", model_[id].name);
    group.fixed = fixed;
  }

  void obey(ValueId id, const TensorRule* rule) {
    if (!rule) return;
    Group& group = group_of(id);
    if (group.tensor_rule && *group.tensor_rule != *rule) {
      fail("the tensors '{}' and '{}' share a quantizer, and their rules differ; make them agree", group.ruled,
           model_[id].name);
    }
    group.ruled = model_[id].name;
    group.tensor_rule = rule;
    draft_.applied.insert(rule);
  }

  void enrol(NodeId id) {
    const NodeRule& rule = draft_.rules.at(id);
    const OperatorSupport& support = draft_.support(id);
    const NodeId producer = model_[model_[id].input(0)].producer;
    // What goes into a clamp is not observed, and shares the quantizer of what comes out.
    if (producer != NodeId::none && following_clamp(model_, producer) == id)
      shared_.join(model_[id].input(0), model_[id].output());
    for (const Use use : computed_inputs(id)) {
      const ValueId input = model_[id].inputs[use.slot];
      touch(input, rule, rule.config.input);
      obey(input, draft_.tensor_rule(input));
    }
    if (!writes_codes(id)) return;
    for (const ValueId result : draft_.results(id)) {
      if (support.same_scale && !joins(id)) shared_.join(result, model_[id].input(0));
      const auto demanded = support.fixed_output.find(precision_);
      touch(result, rule,
            rule.config.output || demanded == support.fixed_output.end() ? rule.config.output : demanded->second);
      if (support.output_range) group_of(result).range = support.output_range;
      // Calibration starts each run from zeros, and a stream's state grows beyond what that shows.
      if (keeps_state(model_, model_[id]) && !draft_.given_encoding(result)) group_of(result).range = Range{-1, 1};
      if (support.output_min) group_of(result).min = support.output_min;
      if (support.symmetric) group_of(result).symmetric = support.symmetric;
      obey(result, draft_.result_rule(id, result));
    }
    if (const NodeId clamp = following_clamp(model_, id); clamp != NodeId::none) {
      group_of(model_[clamp].output()).bounds =
          clamp_bounds(model_, model_[clamp]).value_or(Bounds{-infinity, infinity});
    }
  }

  Scheme scheme_of(const Group& group) const {
    const Config& config = group.rule->config;
    Scheme scheme = draft_.target.activations_at(precision_);
    scheme.symmetric = config.symmetric.value_or(group.symmetric.value_or(scheme.symmetric));
    scheme.reduce_range = config.reduce_range.value_or(false);
    return scheme;
  }

  std::optional<Range> range_of(const Group& group) {
    if (group.range) return group.range;
    const Config& config = group.rule->config;
    std::optional<Range> range;
    for (const ValueId source : group.sources) {
      if (!draft_.observed.contains(source)) continue;
      const auto [known, is_new] = ranges_.try_emplace({source, group.rule});
      if (draft_.given_encoding(source)) {
        known->second = draft_.observed.at(source)->whole.range.value_or(Range{});
      } else if (is_new) {
        const CodeRange codes = scheme_of(group).codes();
        known->second = choose_range(*draft_.observed.at(source), config.calibrator.value_or(Calibrator::minmax),
                                     config.percentile.value_or(default_percentile), codes.max - codes.min + 1)
                            .value_or(Range{});
      }
      range = range.value_or(known->second).united(known->second);
    }
    if (range && group.min) return Range{*group.min, std::max(*group.min, range->max)};
    return range;
  }

  static Encoding ruled_encoding(const std::string& name, const TensorRule& rule, const Scheme& scheme,
                                 const std::optional<Range>& range) {
    return within(fmt::format("the rule for the tensor '{}'", name), [&] {
      if (rule.axis) fail("only a layer's weight has a scale per channel; remove the axis");
      if (!rule.scales.empty()) return rule.fixed(rule.over(scheme));
      return choose_encoding(rule.over(range.value_or(Range{})), rule.over(scheme));
    });
  }

  /// The one that all its sources are known to have, if the scheme allows it.
  std::optional<Encoding> known_encoding(const Group& group, const Scheme& scheme) const {
    const Encoding* common = nullptr;
    for (const ValueId source : group.sources) {
      const Encoding* given = draft_.given_encoding(source);
      if (!given || (common && *common != *given)) return std::nullopt;
      common = given;
    }
    if (!common || group.range || (group.min && common->quantize(*group.min) != common->codes.min)) return std::nullopt;
    const Encoding moved = with_signedness_of(*common, scheme.type);
    return moved.codes == scheme.codes() && !nonconformity(moved, scheme) ? std::optional(moved) : std::nullopt;
  }

  Encoding encoding_of(const Group& group) {
    const Scheme scheme = scheme_of(group);
    if (group.tensor_rule) return ruled_encoding(group.ruled, *group.tensor_rule, scheme, range_of(group));
    const CodeRange codes = within(group.rule->name, [&] { return scheme.codes(); });
    if (!group.fixed) {
      const auto known = known_encoding(group, scheme);
      return known ? *known : choose_encoding(range_of(group), scheme);
    }
    if (group.fixed->zero_point < codes.min || group.fixed->zero_point > codes.max) {
      fail("{}: zero_point is {}; give a code from {} to {}", group.rule->name, group.fixed->zero_point, codes.min,
           codes.max);
    }
    return {scheme.type, codes, {group.fixed->scale}, group.fixed->zero_point};
  }

  /// Whether saturation does all that a clamp to `bounds` would.
  static bool enforces(const Encoding& encoding, const Bounds& bounds) {
    return encoding.quantize(bounds.low) == encoding.codes.min && encoding.quantize(bounds.high) == encoding.codes.max;
  }

  /// Inputs of a Concat that share its output's quantizer are rounded once, not twice.
  void share_across_join(NodeId id) {
    const ValueId output = model_[id].output();
    for (const Use use : computed_inputs(id)) {
      const ValueId input = model_[id].inputs[use.slot];
      const Group& part = group_of(input);
      Group joined = group_of(output);
      if (shared_.root(input) == shared_.root(output) || part.fixed || joined.fixed || part.tensor_rule ||
          joined.tensor_rule || part.is_constrained() || joined.is_constrained() ||
          part.symmetric != joined.symmetric || part.rule->config != joined.rule->config ||
          (joins(id) && draft_.given_encoding(input) && encoding_of(part) != encoding_of(joined)))
        continue;
      std::ranges::copy(part.sources, back_inserter(joined.sources));
      joined.bounds = {std::max(part.bounds.low, joined.bounds.low), std::min(part.bounds.high, joined.bounds.high)};
      const Encoding encoding = encoding_of(joined);
      // Other readers of a narrow input would pay for the wide one.
      const bool coarsens = (model_[input].uses.size() > 1 || model_[input].output_count > 0) &&
                            encoding.scales[0] > 2 * encoding_of(part).scales[0];
      if (coarsens || !enforces(encoding, joined.bounds)) continue;
      group_of(output) = joined;
      shared_.join(input, output);
    }
  }

  QuantizerId quantizer_of(ValueId id) {
    const auto [known, is_new] = quantizers_.try_emplace(shared_.root(id));
    const Group& group = group_of(id);
    const bool is_fixed = group.fixed || group.range || group.tensor_rule;
    if (is_new)
      known->second = draft_.plan.add({.kind = is_fixed ? Quantizer::Kind::fixed : Quantizer::Kind::observed,
                                       .encoding = encoding_of(group),
                                       .range = is_fixed ? std::nullopt : range_of(group)});
    return known->second;
  }

  void record_constant_operands(NodeId id) {
    for (const int slot : data_slots(model_[id])) {
      const ValueId operand = model_[id].inputs[slot];
      const Tensor* constant = model_.constant(operand);
      if (!constant) continue;
      if (joins(id)) {
        draft_.plan.uses[{id, slot}] =
            draft_.plan.add({Quantizer::Kind::fixed, draft_.plan[quantizer_of(model_[id].output())].encoding});
        continue;
      }
      const Summary summary = summarize(to_vector<float>(*constant));
      const TensorRule* rule = draft_.tensor_rule(operand);
      draft_.applied.insert(rule);
      const bool is_narrow = slot == 0 && draft_.support(id).lacks.contains(OperatorForm::wide_constant_left);
      const Scheme& scheme = is_narrow ? draft_.target.activations : draft_.target.activations_at(precision_);
      const Range range{summary.min, summary.max};
      Quantizer quantizer{Quantizer::Kind::weight,
                          ruled_encoding(model_[operand].name, rule ? *rule : TensorRule{}, scheme, range)};
      if (!rule) quantizer.range = range;
      if (const Encoding* known = rule ? nullptr : draft_.known_weights({id, slot});
          known && !known->axis && !nonconformity(with_signedness_of(*known, scheme.type), scheme))
        quantizer.encoding = with_signedness_of(*known, scheme.type);
      draft_.plan.uses[{id, slot}] = draft_.plan.add(std::move(quantizer));
    }
  }

  void record_outputs(const NodeRule& rule) {
    for (const Port& port : model_.outputs()) {
      if (draft_.plan.values.contains(port.value) || model_[port.value].producer == NodeId::none ||
          !draft_.observed.contains(port.value))
        continue;
      touch(port.value, rule, std::nullopt);
      obey(port.value, draft_.tensor_rule(port.value));
      draft_.plan.values[port.value] = quantizer_of(port.value);
    }
  }

  void record(NodeId id) {
    Plan& plan = draft_.plan;
    for (const Use use : computed_inputs(id))
      plan.uses[use] = quantizer_of(joins(id) ? model_[id].output() : model_[id].inputs[use.slot]);
    if (!as_layer(model_, model_[id])) record_constant_operands(id);
    if (!writes_codes(id)) return;
    const NodeId clamp = following_clamp(model_, id);
    if (clamp == NodeId::none) {
      for (const ValueId output : model_[id].outputs) plan.values[output] = quantizer_of(output);
      return;
    }
    const QuantizerId quantizer = quantizer_of(model_[clamp].output());
    const NodeRule& rule = draft_.rules.at(clamp);
    const auto bounds = clamp_bounds(model_, model_[clamp]);
    if (draft_.support(id).absorbs.contains(model_[clamp].op) && bounds &&
        enforces(plan[quantizer].encoding, *bounds) &&
        (rule.kind <= RuleKind::global || rule.precision() == precision_) &&
        (!draft_.is_static(clamp) || rule.precision() == precision_)) {
      draft_.kernels[id].absorbed = clamp;
      absorbed_.insert(clamp);
      plan.values[model_[clamp].output()] = quantizer;
    } else if (!draft_.support(id).float_output) {
      plan.values[model_[id].output()] = quantizer;
    }
  }

  Draft& draft_;
  const Model& model_;
  Precision precision_;
  std::set<NodeId> absorbed_;
  DisjointSets<ValueId> shared_;
  std::map<ValueId, Group> groups_;
  std::map<ValueId, QuantizerId> quantizers_;
  std::map<std::pair<ValueId, const NodeRule*>, Range> ranges_;
};

}  // namespace

void assign_activations(Draft& draft) {
  for (const PrecisionInfo& row : all_precisions | std::views::reverse) {
    if (is_static(row.precision)) ActivationPlanner(draft, row.precision).run();
  }
}

}  // namespace bitwright
