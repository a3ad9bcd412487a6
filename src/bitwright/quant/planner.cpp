#include "bitwright/quant/planner.h"

#include <set>

#include "bitwright/quant/draft.h"

namespace bitwright {
namespace {

/// Of the integer operators, only QGemm can give floats.
Target in_its_format(Target target) {
  for (auto& [op, support] : target.operators)
    support.float_output &= target.notation.format != Format::qoperator || op == "Gemm";
  return target;
}

/// `draft` must have its graph, its rules and its statistics.
void place(Draft& draft, const PlanOptions& options) {
  draft.options = options;
  for (const auto& [id, choice] : options.chosen) draft.rules[id] = {choice.first, RuleKind::name, choice.second};
  for (auto& [id, rule] : draft.rules) {
    const Precision runs_as = info(rule.precision()).runs_as;
    if (!is_static(runs_as) || runs_as == rule.precision()) continue;
    if (!draft.options.spared.contains(id)) draft.narrowed[id] = rule.precision();
    rule.config.precision = runs_as;
  }
  look_up_ranges(draft);
  place_kernels(draft);
}

}  // namespace

std::map<NodeId, Precision> precisions_under(const Model& model, const Mapping& mapping, const Target& target,
                                             const Statistics* statistics, const PlanOptions& options) {
  const Target adapted = in_its_format(target);
  Draft draft{model, adapted, model.nodes(), resolve_rules(model, mapping, target), mapping.tensors(), statistics};
  place(draft, options);
  std::map<NodeId, Precision> precisions;
  for (const auto& [id, kernel] : draft.kernels) precisions[id] = kernel.precision;
  return precisions;
}

Plan make_plan(const Model& model, const Mapping& mapping, const Target& target, const Statistics* statistics,
               const PlanOptions& options) {
  const Target adapted = in_its_format(target);
  Draft draft{model, adapted, model.nodes(), resolve_rules(model, mapping, target), mapping.tensors(), statistics};
  draft.plan.notation = target.notation;
  draft.plan.fingerprint = model.source.fingerprint;
  draft.plan.multiplier_bits = target.multiplier_bits;
  place(draft, options);
  assign_activations(draft);
  add_guards(draft);

  std::set<NodeId> absorbed;
  for (const NodeId id : draft.order) {
    if (absorbed.contains(id)) continue;
    Kernel& kernel = draft.plan.kernels.emplace_back(draft.kernels.at(id));
    absorbed.insert(kernel.absorbed);
    assign_weights(draft, kernel);
  }
  tie_tables(draft);
  for (const auto& [name, rule] : mapping.tensors()) {
    if (!draft.applied.contains(&rule)) draft.plan.idle_tensor_rules.push_back(name);
  }
  return std::move(draft.plan);
}

}  // namespace bitwright
