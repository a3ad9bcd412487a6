#include "bitwright/diagnose/remedies.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/collect.h"
#include "bitwright/quant/lower.h"
#include "bitwright/quant/planner.h"
#include "bitwright/quant/prepare.h"
#include "bitwright/quant/rules.h"
#include "bitwright/refine/refinery.h"

namespace bitwright {
namespace {

constexpr std::size_t most_judged_batches = 16;
constexpr std::size_t most_calibration_batches = 16;

bool has_one_scale(const View& view, const Unit& unit) {
  const auto piece = piece_of(view, unit);
  return piece && std::ranges::any_of(piece->plan.uses, [&](const auto& entry) {
           const auto layer = as_layer(piece->model, piece->model[entry.first.node]);
           return layer && entry.first.slot == 1 && layer->channels > 1 && !piece->plan[entry.second].encoding.axis;
         });
}

/// Nothing if B has no quantized layer, or one that the target lacks.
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

/// What may cure that cause, float aside.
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

/// Whether the change is made in all the layers around a tensor.
bool spans_layers(const Config& change) { return change.step(Step::rescaling) || change.step(Step::smoothing); }

/// Whether the change can do anything for a node that has `current`.
bool applies(const Config& change, const Config& current, const Node& node, const Target& target) {
  const Config defaults{.calibrator = Calibrator::minmax, .per_channel = target.per_channel};
  const Precision precision = current.precision.value_or(Precision::float32);
  if (change.over(current).over(defaults) == current.over(defaults)) return false;
  if (change.calibrator || change.step(Step::rescaling)) return is_static(precision);
  if (change.step(Step::smoothing)) return precision == Precision::w8_dynamic;
  if (change.steps != Config{}.steps && (precision == Precision::float32 || precision == Precision::fp16)) return false;
  if (!change.precision || !computes_in_integers(*change.precision))
    return change.precision == Precision::float32 ||
           (has(node, Trait::product) && target.offers(change.precision.value_or(Precision::float32)));
  const auto support = target.operators.find(node.op);
  return support != target.operators.end() && support->second.precisions.contains(*change.precision);
}

class Laboratory {
 public:
  Laboratory(const Model& model, Mapping base, const Provenance& provenance, const Context& context)
      : provenance_(provenance),
        context_(context),
        base_(std::move(base)),
        model_(prepare(model, provenance.target, provenance.rewrites, context.runtime).model) {
    for (const auto& [id, rule] : resolve_rules(model_, base_, provenance.target))
      nodes_[model_.label(id)] = {id, rule.config};
  }

  /// The rules to try for these layers, the first of which is at fault.
  std::vector<Mapping> rules_for(Cause cause, const std::vector<std::string>& names) const {
    std::vector<Config> changes = changes_for(cause);
    changes.push_back({Precision::float32});
    std::vector<Mapping> all;
    for (const Config& change : changes) {
      Mapping rules;
      for (const std::string& name : names) {
        const auto found = nodes_.find(name);
        if (found != nodes_.end() &&
            applies(change, found->second.config, model_[found->second.id], provenance_.target)) {
          rules.set_name(name, change.precision == Precision::float32 ? change : change.over(found->second.config));
        } else if (name == names[0] && !change.calibrator && !spans_layers(change)) {
          // A calibrator helps even from a reader: the strongest rule on either side of a tensor picks its range.
          break;
        }
      }
      if (!rules.names().empty()) all.push_back(std::move(rules));
    }
    return all;
  }

  void calibrate(const Samples& samples, const std::vector<Remedy*>& trials) {
    const std::vector<Config> configs = base_.configs();
    if (provenance_.statistics) {
      calibration_ = {*provenance_.statistics};
    } else if (std::ranges::count(configs, Calibrator::moving_average, &Config::calibrator) > 0) {
      calibration_ = {collect_statistics(model_, samples.stream(), {.moving_average = true}, context_)};
    } else {
      const auto halves = collect_folds(model_, samples.stream(), 2, [](std::size_t i) { return i % 2; }, {}, context_);
      calibration_ = {halves[0], std::array{halves[0], halves[1]}};
      calibration_.whole.merge(halves[1]);
    }
    std::vector<NodeId> layers;
    for (const Remedy* remedy : trials) {
      for (const auto& [id, rule] : resolve_rules(model_, Mapping(base_).set_all(remedy->rules), provenance_.target)) {
        if (std::ranges::count(rule.config.steps, true) > 0 && std::ranges::count(layers, id) == 0)
          layers.push_back(id);
      }
    }
    if (layers.empty()) return;
    // Remedies are tried on other threads, which must not speak to the monitor.
    refinery_ = std::make_unique<Refinery>(model_, provenance_.target, samples, RefineOptions{Effort::low},
                                           Context{context_.runtime, context_.threads, silent(), context_.stop});
    refinery_->observe(layers, false);
  }

  void judge_on(const Samples& samples) {
    const Session session = context_.open(model_);
    for (const std::size_t index : samples.indices) {
      batches_.push_back(samples.dataset->read(index));
      expected_.push_back(run_on_samples(session, batches_.back().inputs));
    }
  }

  /// Calls may overlap.
  double sqnr_with(const Mapping& rules) const {
    const Mapping mapping = Mapping(base_).set_all(rules);
    Refined refined =
        refinery_ && has_steps(model_, mapping, provenance_.target, Effort::low)
            ? refinery_->refine({.mapping = mapping, .calibration = &calibration_})
            : Refined{.model = model_, .plan = make_plan(model_, mapping, provenance_.target, &calibration_.whole)};
    adapt(refined.model, refined.plan, provenance_.target, provenance_.rewrites, context_.runtime);
    const Session session = context_.open(lower(refined.model, refined.plan).model);
    std::vector<BatchScore> scores;
    for (std::size_t i = 0; i < batches_.size(); ++i)
      scores.push_back(score_batch(expected_[i], run_on_samples(session, batches_[i].inputs), batches_[i]));
    return quality_of(scores, model_.outputs()).sqnr_db.value_or(0);
  }

 private:
  struct RuledNode {
    NodeId id = NodeId::none;
    Config config;
  };

  const Provenance& provenance_;
  const Context& context_;
  Mapping base_;
  Model model_;
  std::map<std::string, RuledNode> nodes_;
  Calibration calibration_;
  std::unique_ptr<Refinery> refinery_;
  std::vector<Batch> batches_;
  std::vector<std::vector<Tensor>> expected_;
};

Samples calibration_samples(const Provenance& provenance, const Samples& samples, const Samples& judged) {
  Samples others = provenance.data ? Samples::all_of(*provenance.data) : samples;
  if (others.dataset == judged.dataset && others.indices.size() >= 2 * judged.indices.size())
    std::erase_if(others.indices, [&](std::size_t index) { return std::ranges::binary_search(judged.indices, index); });
  return others.spread(most_calibration_batches);
}

/// The layer at fault, and then those that share the quantizer at fault.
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
  Laboratory laboratory(model, *base, provenance, context);
  std::vector<Remedy*> trials{&diagnosis.baseline.emplace()};
  for (Finding& finding : diagnosis.findings) {
    const std::vector<std::string> names = layers_to_change(finding, models.matching(), layers);
    for (Mapping& rules : laboratory.rules_for(finding.cause, names)) finding.remedies.push_back({std::move(rules)});
    for (Remedy& remedy : finding.remedies) trials.push_back(&remedy);
  }
  const Samples judged = samples.spread(most_judged_batches);
  const Quality quality = quality_of(scores_of_part(judged, samples, scores), model.outputs());
  laboratory.calibrate(calibration_samples(provenance, samples, judged), trials);
  laboratory.judge_on(judged);
  for_each_task(trials.size(), context.workers(), "trying remedies", context.monitor(),
                [&](std::size_t turn) { trials[turn]->sqnr_db = laboratory.sqnr_with(trials[turn]->rules); });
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
