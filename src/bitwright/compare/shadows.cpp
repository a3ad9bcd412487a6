#include "bitwright/compare/shadows.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "bitwright/core/error.h"
#include "bitwright/core/metrics.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/collect.h"
#include "bitwright/observe/ranges.h"
#include "bitwright/quant/planner.h"
#include "bitwright/quant/prepare.h"
#include "bitwright/quant/rules.h"

namespace bitwright {
namespace {

using SlotConfigs = std::vector<std::optional<ShadowCandidate>>;

/// A slot without a global config takes the gaps of its rules from the first that has one.
Config fallback_global(const MultiMapping& mapping, const Mapping& slot) {
  if (const auto& own = slot.global()) return *own;
  for (const Mapping& other : mapping.slots()) {
    if (const auto& global = other.global()) return *global;
  }
  return {};
}

std::optional<ShadowCandidate> candidate_of(const Node& node, const std::vector<Match>& matches, const Config& global) {
  if (node.origins.empty()) return std::nullopt;
  const Match& best = strongest_match(matches, node.origins);
  if (!best.config) return std::nullopt;
  const Config config = best.config->over(global);
  if (!config.precision) fail("{} gives no precision, and no global rule does; add one to either", best.rule);
  return ShadowCandidate{config};
}

/// An operator without weights counts only if a candidate would make it compute in integers.
bool is_worth_trying(const Model& model, const Node& node, const SlotConfigs& candidates, const Target& target) {
  const auto support = target.operators.find(node.op);
  const bool has_weights = !weights_of(model, node).empty();
  return std::ranges::any_of(candidates, [&](const auto& candidate) {
    return candidate && (has_weights || (support != target.operators.end() && !support->second.same_scale &&
                                         support->second.precisions.contains(candidate->config.precision_or_float())));
  });
}

/// The first slot with the same config.
std::size_t twin_of(const SlotConfigs& candidates, const Config& config) {
  return std::ranges::find_if(candidates, [&](const auto& other) { return other && other->config == config; }) -
         candidates.begin();
}

Mapping winners_of(const Mapping& first, const std::vector<ShadowLayer>& layers) {
  // What lies between the layers follows the first slot. Other settings would fill the gaps of the winners.
  Mapping winners;
  if (const auto precision = first.global_config().precision) winners.set_global(Config{precision});
  for (const auto& [key, config] : first.op_types()) winners.set_op_type(key, config);
  for (const auto& [key, config] : first.regexes()) winners.set_regex(key, config);
  for (const auto& [key, config] : first.names()) winners.set_name(key, config);
  for (const auto& [key, config] : first.orders()) {
    if (!config) winners.set_order(key, config);
  }
  for (const auto& [name, rule] : first.tensors()) winners.set_tensor(name, rule);
  for (const ShadowLayer& layer : layers) {
    if (const auto best = layer.best())
      winners.set_name(layer.origin.name, layer.candidates[*best - 1].value_or(ShadowCandidate{}).config);
  }
  return winners;
}

}  // namespace

/// One call of one layer.
struct Shadows::Trial {
  std::size_t layer = 0;
  Tensor float_output;
  /// By slot.
  std::vector<double> scores;
  std::vector<Tensor> outputs;
};

std::optional<double> ShadowCandidate::mean() const {
  if (scores.empty()) return std::nullopt;
  if (std::ranges::count(scores, scores[0]) == std::ssize(scores)) return scores[0];
  // One silent sample, which every candidate gets exactly right, must not make them all equal.
  constexpr double limit_db = 300;
  double sum = 0;
  for (const double score : scores) sum += std::clamp(score, -limit_db, limit_db);
  return sum / static_cast<double>(scores.size());
}

std::optional<std::size_t> ShadowLayer::best() const {
  std::optional<std::size_t> best;
  double highest = 0;
  for (std::size_t slot = 0; slot < candidates.size(); ++slot) {
    const auto& candidate = candidates[slot];
    const auto mean = candidate ? candidate->mean() : std::nullopt;
    if (!mean || std::isnan(*mean) || (best && *mean <= highest)) continue;
    best = slot + 1;
    highest = *mean;
  }
  return best;
}

Shadows::Shadows(const Model& model, ShadowOptions options, const Context& context) : options_(std::move(options)) {
  for (const Mapping& slot : options_.mapping.slots()) check_rules(model, slot, options_.target);
  warn_of_absent_op_types(model, options_.mapping.slots()[0], context.monitor());
  Prepared prepared = prepare(model, options_.target, options_.rewrites, context.runtime);
  if (!prepared.imported.kernels.empty())
    fail("{} is quantized already; give the float model, or use 'bitwright compare'", model.source.name);
  model_ = std::move(prepared.model);
  find_layers();
  if (layers_.empty()) fail("no layer of {} has a candidate; give some, as in 'global: [w8a8, w8]'", model.source.name);
}

void Shadows::find_layers() {
  const std::vector<Mapping>& slots = options_.mapping.slots();
  const auto matches = transformed(slots, [&](const Mapping& slot) { return slot.resolve(model_.origins); });
  for (Unit& unit : find_units(model_).all) {
    const Node& base = model_[unit.base()];
    SlotConfigs candidates;
    for (std::size_t slot = 0; slot < slots.size(); ++slot)
      candidates.push_back(candidate_of(base, matches[slot], fallback_global(options_.mapping, slots[slot])));
    if (!is_worth_trying(model_, base, candidates, options_.target)) continue;
    auto isolated = isolate_layer(model_, Records(), unit.inputs, unit.output);
    if (!isolated) continue;
    layers_.push_back({origin_of(model_, unit.base()), std::move(candidates)});
    entries_.push_back({std::move(unit), *std::move(isolated)});
  }
}

std::vector<Config> Shadows::static_configs() const {
  std::vector<Config> all;
  for (const ShadowLayer& layer : layers_) {
    for (const auto& candidate : layer.candidates) {
      if (candidate && is_static(candidate->config.precision_or_float())) all.push_back(candidate->config);
    }
  }
  return all;
}

bool Shadows::needs_calibration() const { return !static_configs().empty(); }

void Shadows::calibrate(const BatchStream& batches, const Context& context) {
  CollectOptions options{.histograms = false};
  for (const Config& config : static_configs()) {
    options.histograms |= needs_histogram(config.calibrator.value_or(Calibrator::minmax));
    options.moving_average |= config.calibrator == Calibrator::moving_average;
  }
  calibrate(collect_statistics(model_, batches, options, context));
}

void Shadows::calibrate(const Statistics& statistics) {
  if (recorder_) fail("the shadows are converted already; calibrate before that");
  statistics.require_of(model_);
  statistics_ = statistics;
}

void Shadows::convert(Entry& entry, ShadowLayer& layer, const Context& context) const {
  // Alone, an operator without weights leads to no integer layer.
  Target target = options_.target;
  for (auto& [op, support] : target.operators) support.anywhere = true;
  entry.runners.assign(layer.candidates.size(), std::nullopt);
  for (std::size_t slot = 0; slot < layer.candidates.size(); ++slot) {
    auto& candidate = layer.candidates[slot];
    if (!candidate) continue;
    Mapping mapping;
    for (const auto& [name, rule] : options_.mapping.slots()[slot].tensors()) mapping.set_tensor(name, rule);
    IsolatedLayer isolated = entry.isolated;
    isolated.plan =
        make_plan(isolated.model, mapping.set_global(candidate->config), target, statistics_ ? &*statistics_ : nullptr);
    adapt(isolated.model, isolated.plan, target, options_.rewrites, context.runtime);
    candidate->precision = isolated.plan.kernels.at(0).precision;
    if (twin_of(layer.candidates, candidate->config) == slot) entry.runners[slot].emplace(isolated, context);
  }
}

void Shadows::convert(const Context& context) {
  if (needs_calibration() && !statistics_) fail("the candidates need ranges; calibrate before converting");
  const Context on_target = context_for(options_.target, context);
  Recorder recorder(model_);
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    context.monitor().progress("converting", i, entries_.size());
    Entry& entry = entries_[i];
    within(fmt::format("'{}'", layers_[i].origin.name), [&] { convert(entry, layers_[i], on_target); });
    entry.taps = recorder.tap(entry.unit.inputs, entry.unit.output);
  }
  recorder.open({}, context);
  recorder_ = std::move(recorder);
}

std::vector<Shadows::Trial> Shadows::try_batch(const Feeds& feeds) const {
  if (!recorder_) return {};
  const Recording recording = recorder_->run(feeds);
  std::vector<Trial> trials;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    const Calls& outputs = recording.taps[entry.taps.output];
    for (std::size_t call = 0; call < outputs.size(); ++call) {
      const auto inputs = transformed(entry.taps.inputs, [&](std::size_t tap) { return recording.taps[tap].at(call); });
      Trial& trial = trials.emplace_back(i, options_.keep_tensors ? outputs[call] : Tensor());
      for (const auto& runner : entry.runners) {
        const Tensor output = runner ? runner->run(inputs) : Tensor();
        trial.scores.push_back(error_between(outputs[call], output).value_or(ErrorSums{}).sqnr_db());
        if (options_.keep_tensors) trial.outputs.push_back(output);
      }
    }
  }
  return trials;
}

void Shadows::run(const BatchStream& batches, const Context& context) {
  if (!recorder_) fail("the shadows are still in float; convert before running");
  const auto log = [&](const Trial& trial) {
    ShadowLayer& layer = layers_[trial.layer];
    if (options_.keep_tensors) layer.float_outputs.push_back(trial.float_output);
    for (auto& candidate : layer.candidates) {
      if (!candidate) continue;
      const std::size_t slot = twin_of(layer.candidates, candidate->config);
      candidate->scores.push_back(trial.scores[slot]);
      if (options_.keep_tensors) candidate->outputs.push_back(trial.outputs[slot]);
    }
  };
  // Batches end in any order, and are logged in theirs.
  std::mutex mutex;
  std::map<std::size_t, std::vector<Trial>> waiting;
  std::size_t next = 0;
  for_each_batch(batches, context.workers(), "shadowing", context.monitor(),
                 [&](std::size_t position, const Batch& batch) {
                   std::vector<Trial> trials = try_batch(batch.inputs);
                   const std::scoped_lock lock(mutex);
                   samples_ += batch.samples;
                   waiting[position] = std::move(trials);
                   for (; waiting.contains(next); waiting.erase(next++)) std::ranges::for_each(waiting[next], log);
                 });
}

ShadowResult Shadows::extract() const {
  ShadowResult result{options_.target.name, options_.mapping.slots().size(), samples_, layers_,
                      winners_of(options_.mapping.slots()[0], layers_)};
  std::vector<std::string> unscored;
  for (const ShadowLayer& layer : layers_) {
    if (samples_ > 0 && !layer.best()) unscored.push_back(layer.origin.name);
  }
  if (!unscored.empty())
    result.warnings.push_back(
        fmt::format("no sample gave a score to {}; add samples that reach them", quoted_list(unscored, 3)));
  return result;
}

}  // namespace bitwright
