#include "bitwright/diagnose/remedies.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/diagnose/cure.h"
#include "bitwright/graph/operators.h"
#include "bitwright/quant/rules.h"
#include "bitwright/stages/build.h"

namespace bitwright {
namespace {

constexpr std::size_t most_judged_batches = 32;
constexpr std::size_t most_calibration_batches = 128;

bool has_one_scale(const View& view, const Unit& unit) {
  const auto isolated = isolated_layer_of(view, unit);
  return isolated && std::ranges::any_of(isolated->plan.uses, [&](const auto& entry) {
           const auto layer = as_layer(isolated->model, isolated->model[entry.first.node]);
           return layer && entry.first.slot == 1 && layer->channels > 1 && !isolated->plan[entry.second].encoding.axis;
         });
}

/// Returns rules that would make B again, unless it has no quantized layer or one that the target lacks.
std::optional<Mapping> mirrored(const SideBySide& models, const std::vector<LayerComparison>& layers,
                                const Target& target) {
  std::vector<std::pair<std::string, Config>> configs;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const auto precision = layers[i].precision;
    if (!layers[i].error(Track::Kind::weight)) continue;
    if (!precision || !target.offers(*precision)) return std::nullopt;
    Config& config = configs.emplace_back(layers[i].a.name, Config{precision}).second;
    if (has_one_scale(models.b(), models.matching().pairs[i].b)) config.per_channel = false;
  }
  std::map<std::string, int> votes;
  std::optional<Config> usual;
  for (const auto& [name, config] : configs) {
    if (config.precision == Precision::float32) continue;
    if (const int count = ++votes[to_string(config)]; !usual || count > votes[to_string(usual)]) usual = config;
  }
  if (!usual) return std::nullopt;
  Mapping mapping;
  mapping.set_global(usual);
  for (auto& [name, config] : configs) {
    if (config == *usual) continue;
    if (usual->per_channel && !config.per_channel && config.precision != Precision::float32) config.per_channel = true;
    mapping.set_name(name, config);
  }
  return mapping;
}

/// Returns what may cure that cause, float aside.
std::vector<Config> changes_for(Cause cause) {
  switch (cause) {
    case Cause::clipping:
      return {{.calibrator = Calibrator::minmax}, {.calibrator = Calibrator::mse}, {Precision::w8_dynamic}};
    case Cause::rounding: return {{.calibrator = Calibrator::mse}, {Precision::w8a16}};
    case Cause::outlier_channels:
      return {Config{}.with(Step::rescaling), Config{}.with(Step::smoothing), {Precision::w8a16}, {Precision::w8}};
    case Cause::mixed_ranges: return {{Precision::w8a16}, {Precision::w8}};
    case Cause::weight_error: return {{.per_channel = true}, Config{}.with(Step::rounding)};
    case Cause::bias_drift:
      return {{.per_channel = true}, Config{}.with(Step::bias_correction), Config{}.with(Step::rounding)};
    case Cause::saturation:
    case Cause::kernel_mismatch: return {{Precision::w8}};
  }
  return {};
}

/// Returns true if the change is made in all the layers around a tensor.
bool spans_layers(const Config& change) { return change.step(Step::rescaling) || change.step(Step::smoothing); }

/// Returns true if the change can do anything for a node that has `current`.
bool applies(const Config& change, const Config& current, const Node& node, const Job& job) {
  const Target& target = job.target;
  const auto is_taken = [&](const StepInfo& row) {
    return change.step(row.step) && current.takes(row.step, job.calibration.options().effort);
  };
  if (std::ranges::any_of(all_steps, is_taken)) return false;
  const Config defaults{.calibrator = Calibrator::minmax, .per_channel = target.per_channel};
  const Precision precision = current.precision_or_float();
  if (change.over(current).over(defaults) == current.over(defaults)) return false;
  if (change.calibrator || change.step(Step::rescaling)) return is_static(precision);
  if (change.step(Step::smoothing)) return is_dynamic(precision);
  if (change.steps != Config{}.steps && !has_integer_weights(precision)) return false;
  if (!change.precision || !computes_in_integers(*change.precision))
    return change.precision == Precision::float32 ||
           (has(node, Trait::product) && target.offers(change.precision_or_float()));
  const auto support = target.operators.find(node.op);
  return support != target.operators.end() && support->second.precisions.contains(*change.precision);
}

/// Returns the rules to try for these layers, the first of which is at fault.
std::vector<Mapping> rules_for(Cause cause, const std::vector<std::string>& names, const Job& job,
                               const Mapping& base) {
  const Model& model = job.prepared.model;
  std::map<std::string, std::pair<NodeId, Config>> nodes;
  for (const auto& [id, rule] : resolve_rules(model, base, job.target)) nodes[model.label(id)] = {id, rule.config};
  std::vector<Config> changes = changes_for(cause);
  changes.push_back(Config::in_float());
  std::vector<Mapping> all;
  for (const Config& change : changes) {
    Mapping rules;
    for (const std::string& name : names) {
      const auto found = nodes.find(name);
      if (found != nodes.end() && applies(change, found->second.second, model[found->second.first], job)) {
        rules.set_name(name, change == Config::in_float() ? change : change.over(found->second.second));
      } else if (name == names[0] && !change.calibrator && !spans_layers(change)) {
        // A calibrator helps even from a reader, since the strongest rule on either side of a tensor picks its range.
        break;
      }
    }
    if (!rules.names().empty()) all.push_back(std::move(rules));
  }
  return all;
}

/// Returns the layer at fault, and then those that share the quantizer at fault.
std::vector<std::string> layers_to_change(const Finding& finding, const Matching& matching,
                                          const std::vector<LayerComparison>& layers) {
  std::vector names{layers[finding.layer].a.name};
  if (!finding.is_in_output) return names;
  for (const std::size_t reader : matching.pairs[finding.layer].readers) names.push_back(layers[reader].a.name);
  return names;
}

}  // namespace

void try_remedies(Diagnosis& diagnosis, const Model& model, const Model& other, const Tasks& tasks,
                  const SideBySide& models, const std::vector<LayerComparison>& layers, const Samples& samples,
                  const Provenance& provenance, const Context& context) {
  const Target& target = provenance.target;
  const auto base = provenance.mapping ? provenance.mapping : mirrored(models, layers, target);
  if (!base || diagnosis.findings.empty()) return;
  const Prepared prepared = prepare_model(model, target, provenance.rewrites,
                                          {context.runtime, 1, silent(), context.stop}, provenance.given.statistics);
  Evaluator evaluator(model, target, context, {.repeats = true});
  const SplitOptions wanted{.refines = true,
                            .keeps_batches = averages_batches({&*base, 1}),
                            .most_batches = provenance.mapping ? SIZE_MAX : most_calibration_batches};
  const Split split = split_samples(provenance.given, wanted, evaluator, silent());
  evaluator.set_tasks(tasks);
  Calibration calibration(prepared.model, target, split, provenance.refining, context, true);
  const Job job{target, prepared, split, calibration, evaluator, context};
  Calibration unrefined(prepared.model, target, split, {Effort::low}, context, true);
  const Job plain_job{target, prepared, split, unrefined, evaluator, context};
  const std::array all_ranges{*base, Mapping().set_global(Config{target.first_static(), Calibrator::mse})};
  const bool needs_histograms = std::ranges::any_of(
      layers, [](const LayerComparison& layer) { return is_static(layer.precision.value_or(Precision::float32)); });
  calibration.collect_for(std::span(all_ranges).first(needs_histograms ? 2 : 1));

  Attempts attempts(evaluator, other, samples.spread(most_judged_batches));
  const Attempt refined = attempts.attempt(job, *base, provenance.mapping ? &provenance.steps : nullptr);
  // A model from elsewhere may not have been refined, and its remedies must then start from one that is not either.
  const bool is_unrefined = !provenance.mapping && refined.beats(attempts.in_hand());
  if (is_unrefined) unrefined.collect_for(std::span(all_ranges).first(needs_histograms ? 2 : 1));
  const Job& like_b = is_unrefined ? plain_job : job;
  const Attempt baseline = is_unrefined ? attempts.attempt(plain_job, *base, nullptr) : refined;
  if (!baseline.model || !refined.model) return;
  for (Finding& finding : diagnosis.findings) {
    for (Mapping& rules :
         rules_for(finding.cause, layers_to_change(finding, models.matching(), layers), like_b, *base)) {
      const Attempt tried = attempts.with_rules(like_b, baseline, rules);
      if (tried.beats(baseline) && tried.beats(attempts.in_hand()))
        finding.remedies.push_back(attempts.report(std::move(rules), tried, baseline, context.monitor()));
    }
    std::ranges::stable_sort(finding.remedies, std::greater(), &Remedy::sqnr_db);
  }
  diagnosis.config = base;
  diagnosis.baseline = {{}, baseline.sqnr_db, baseline.gain_over(attempts.in_hand())};
  diagnosis.remedy_samples = attempts.samples();
  diagnosis.cure = find_cure(attempts, job, refined, diagnosis.findings);
}

}  // namespace bitwright
