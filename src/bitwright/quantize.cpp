#include "bitwright/quantize.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/verify/audit.h"

namespace bitwright {
namespace {

Candidate build_and_verify(Workbench& workbench, const Mapping& mapping) {
  Candidate candidate = workbench.build(mapping);
  if (workbench.can_measure()) {
    workbench.measure_quality(candidate, true);
    workbench.measure_speed(candidate);
  }
  return candidate;
}

void report_nodes(QuantizeResult& result, const Model& model, const Plan& plan, const Target& target,
                  const std::optional<std::set<NodeId>>& unfused) {
  std::vector<std::string> in_float;
  for (const Kernel& kernel : plan.kernels) {
    const Node& node = model[kernel.node];
    const bool integer = computes_in_integers(kernel.precision);
    if (!kernel.is_layer && !(target.operators.contains(node.op) && is_float(model[node.output()].type.elem))) continue;
    NodeReport report{model.label(kernel.node), node.origins.empty() ? node.op : model[node.origins[0]].op,
                      kernel.precision, kernel.reason};
    if (unfused) report.runs_as_integer = integer && !unfused->contains(kernel.node);
    if (integer && report.runs_as_integer == false) {
      report.reason = "it is quantized, but this runtime computes it in float";
      in_float.push_back(report.name);
    }
    (kernel.is_layer ? result.layers : result.operators).push_back(std::move(report));
  }
  if (!in_float.empty()) {
    result.warnings.push_back(fmt::format(
        "this runtime does not fuse {} into integer kernels, which costs speed; a rule can leave them in float",
        quoted_list(in_float, 3)));
  }
  if (!plan.idle_tensor_rules.empty()) {
    result.warnings.push_back(fmt::format("the rules for {} have no effect, as no quantized node reads or writes them",
                                          quoted_list(plan.idle_tensor_rules, 3)));
  }
  const auto unreached =
      std::ranges::count_if(result.layers, [](const NodeReport& layer) { return layer.reason == unreached_reason; });
  if (unreached > 0) {
    result.warnings.push_back(
        fmt::format("calibration never reached {}; add samples that take every branch", counted(unreached, "layer")));
  }
  if (result.precision != Precision::float32 && std::ranges::all_of(result.layers, [](const NodeReport& layer) {
        return layer.precision == Precision::float32;
      })) {
    result.warnings.emplace_back("nothing was quantized; 'bitwright inspect' shows what can be");
  }
}

}  // namespace

QuantizeResult quantize(const Model& model, const Evidence& evidence, const QuantizeOptions& options,
                        const Context& context) {
  const auto [mapping, target, names_a_precision] = Request(model, options, context.monitor());
  const bool chooses = !names_a_precision;
  using enum Workbench::Measures;
  Workbench workbench(model, target, evidence, chooses ? several : options.verify ? one : none, context);
  if (chooses && !options.verify && workbench.can_measure())
    context.monitor().note("choosing a precision takes measurements; give one to skip them");
  if (chooses && evidence.statistics && !workbench.can_measure()) {
    context.monitor().note(
        "with no samples to judge on, the statistics are not used; give --eval-data, or --precision w8a8");
  }

  Choice choice =
      chooses ? choose_recipe(workbench, mapping, target) : Choice{.candidate = build_and_verify(workbench, mapping)};
  Candidate& candidate = choice.candidate;
  QuantizeResult result{.model = as_new_model(candidate.lowered.model, "the quantized model"),
                        .precision = chooses ? choice.precision : mapping.global().value_or(Config{}).precision,
                        .target = target.name,
                        .trials = choice.trials};
  try {
    if (options.verify) workbench.load(candidate);
  } catch (const Error& error) {
    // With nothing to run, an operator that this runtime lacks is no reason to withhold the result.
    result.warnings.push_back(fmt::format("the result is not proven: {}", error.what()));
  }
  candidate.session.reset();
  result.verdict = candidate.verdict;
  std::ranges::copy(result.verdict.warnings(), back_inserter(result.warnings));
  report_nodes(result, workbench.simplified(), candidate.plan, target,
               result.verdict.loaded ? unfused_kernels(candidate.lowered, context) : std::nullopt);
  if (chooses && choice.precision == Precision::float32)
    result.warnings.emplace_back("no precision was both accurate and of use, so the result is in float");
  for (const std::string& warning : result.warnings) context.monitor().warn(warning);
  return result;
}

}  // namespace bitwright
