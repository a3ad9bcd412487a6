#include "bitwright/diagnose/remedies.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/quant/rules.h"
#include "bitwright/stages/build.h"

namespace bitwright {
namespace {

constexpr std::size_t most_judged_batches = 16;
constexpr std::size_t most_calibration_batches = 16;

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
bool applies(const Config& change, const Config& current, const Node& node, const Target& target) {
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
      if (found != nodes.end() && applies(change, found->second.second, model[found->second.first], job.target)) {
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

/// Unlike other datasets, it can be read by several threads at once.
class LoadedBatches : public Dataset {
 public:
  explicit LoadedBatches(const Samples& samples) {
    for (const std::size_t index : samples.indices) batches_.push_back(samples.dataset->read(index));
  }
  std::size_t size() const override { return batches_.size(); }
  Batch read(std::size_t index) override { return batches_.at(index); }

 private:
  std::vector<Batch> batches_;
};

/// Returns the SQNR that each mapping gives. They are tried side by side, so all that they share is gathered first.
std::vector<double> try_mappings(const Job& job, const std::vector<Mapping>& mappings, const Context& context) {
  job.calibration.collect_for(mappings);
  std::set<NodeId> layers;
  for (const Mapping& mapping : mappings) {
    for (const auto& [id, rule] : resolve_rules(job.prepared.model, mapping, job.target)) {
      if (rule.config.takes_any_step(Effort::low)) layers.insert(id);
    }
  }
  job.calibration.observe_inputs({layers.begin(), layers.end()}, false);
  const Samples& judged = job.split.evaluation;
  for_each_batch(judged.stream(), context.workers(), "trying remedies", context.monitor(),
                 [&](std::size_t index, const Batch& batch) { job.evaluator.expected(judged.dataset, index, batch); });
  std::vector<double> sqnr_db(mappings.size());
  for_each_task(mappings.size(), context.workers(), "trying remedies", context.monitor(), [&](std::size_t i) {
    const auto executable =
        job.evaluator.load(lower_candidate(job, refine_candidate(job, mappings[i])).lowered.model, {});
    sqnr_db[i] = job.evaluator.score(*executable, judged, "").sqnr_db.value_or(0);
  });
  return sqnr_db;
}

Samples calibration_samples(const Provenance& provenance, const Samples& samples, const Samples& judged) {
  Samples others = provenance.data ? Samples::all_of(*provenance.data) : samples;
  if (others.dataset == judged.dataset && others.indices.size() >= 2 * judged.indices.size())
    std::erase_if(others.indices, [&](std::size_t index) { return std::ranges::binary_search(judged.indices, index); });
  return others.spread(most_calibration_batches);
}

/// Returns the layer at fault, and then those that share the quantizer at fault.
std::vector<std::string> layers_to_change(const Finding& finding, const Matching& matching,
                                          const std::vector<LayerComparison>& layers) {
  std::vector names{layers[finding.layer].a.name};
  if (!finding.is_in_output) return names;
  for (const std::size_t reader : matching.pairs[finding.layer].readers) names.push_back(layers[reader].a.name);
  return names;
}

/// `scores` has one for each of `samples`, which hold those of `part`.
std::vector<BatchScore> scores_of_part(const Samples& part, const Samples& samples,
                                       const std::vector<BatchScore>& scores) {
  std::vector<BatchScore> chosen;
  for (const std::size_t index : part.indices)
    chosen.push_back(scores[std::ranges::lower_bound(samples.indices, index) - samples.indices.begin()]);
  return chosen;
}

}  // namespace

void try_remedies(Diagnosis& diagnosis, const Model& model, const SideBySide& models,
                  const std::vector<LayerComparison>& layers, const Samples& samples,
                  const std::vector<BatchScore>& scores, const Provenance& provenance, const Context& context) {
  const auto base = provenance.mapping ? provenance.mapping : mirrored(models, layers, provenance.target);
  if (!base || diagnosis.findings.empty()) return;
  const Samples judged = samples.spread(most_judged_batches);
  LoadedBatches loaded(judged);
  const Samples others = calibration_samples(provenance, samples, judged);
  const Split split{provenance.statistics, nullptr, others, others, {}, Samples::all_of(loaded)};
  // Remedies are tried on other threads, which must not speak to the monitor.
  const Context quiet{context.runtime, 1, silent(), context.stop};
  const Prepared prepared = prepare_model(model, provenance.target, provenance.rewrites, quiet, provenance.statistics);
  Calibration calibration(prepared.model, provenance.target, split, {Effort::low}, context);
  Evaluator evaluator(model, provenance.target, quiet, true);
  const Job job{provenance.target, prepared, split, calibration, evaluator, quiet};

  std::vector<Remedy*> trials{&diagnosis.baseline.emplace()};
  for (Finding& finding : diagnosis.findings) {
    const std::vector<std::string> names = layers_to_change(finding, models.matching(), layers);
    for (Mapping& rules : rules_for(finding.cause, names, job, *base)) finding.remedies.push_back({std::move(rules)});
    for (Remedy& remedy : finding.remedies) trials.push_back(&remedy);
  }
  std::vector<Mapping> mappings;
  for (const Remedy* remedy : trials) mappings.push_back(Mapping(*base).set_all(remedy->rules));
  const std::vector<double> sqnr_db = try_mappings(job, mappings, context);
  for (std::size_t i = 0; i < trials.size(); ++i) trials[i]->sqnr_db = sqnr_db[i];

  const Quality quality = quality_of(scores_of_part(judged, samples, scores), model.outputs());
  for (Remedy* remedy : trials) {
    const double before_db = remedy == trials[0] ? quality.sqnr_db.value_or(0) : trials[0]->sqnr_db;
    remedy->gain_db = remedy->sqnr_db == before_db ? 0 : remedy->sqnr_db - before_db;
  }
  for (Finding& finding : diagnosis.findings)
    std::ranges::stable_sort(finding.remedies, std::greater(), &Remedy::sqnr_db);
  diagnosis.config = base;
  diagnosis.remedy_samples = quality.samples;
}

}  // namespace bitwright
