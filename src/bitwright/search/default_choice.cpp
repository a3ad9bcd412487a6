#include "bitwright/search/default_choice.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/search/mixed_precision_knapsack/strategy.h"

namespace bitwright {
namespace {

/// Other samples than ours will give a few dB more or less.
constexpr SafetyMargin default_margin{.least_db = 2, .standard_errors = 2, .most_db = 10};

/// Anything less is within the noise of timing.
constexpr double least_gain = 1.05;
/// A few percent of speed do not pay for results that change with the rest of the batch.
constexpr double least_gain_if_batches_lose = 1.15;

bool needs_integers(const Target& target) {
  return target.hardware == Hardware::accelerator && target.offers(target.first_static());
}

constexpr std::size_t most_counted_batches = 96;

bool has_few_samples(const Samples& samples) {
  std::uint64_t count = 0;
  for (const std::size_t index : samples.spread(least_samples_to_tell).indices)
    count += samples.dataset->read(index).samples;
  return count < least_samples_to_tell;
}

/// Returns true if the samples can measure some floor. Otherwise every mix would pass.
bool has_floors(const Job& job) {
  const Tasks& tasks = job.evaluator.tasks();
  return tasks.compares_values() ||
         !judge_goals(floors_of(tasks), job.evaluator.score_original(job.split.widest.spread(most_counted_batches)), {})
              .empty();
}

struct ProductKinds {
  /// This share of the multiplications by weights could have dynamic ranges.
  double dynamic_share = 0;
  bool has_attention = false;
};

ProductKinds products_in(const Job& job, const MacCounts& macs) {
  const Model& model = job.prepared.model;
  ProductKinds products;
  double all = 1e-30;
  for (const auto& [id, count] : macs.multiplications) {
    const bool has_weights = !weights_of(model, model[id]).empty();
    products.has_attention |= !has_weights;
    all += has_weights ? count : 0;
    products.dynamic_share += has_weights && job.target.kernel(model[id].op, Precision::w8_dynamic) ? count : 0;
  }
  products.dynamic_share /= all;
  return products;
}

/// Each candidate is loaded and profiled, so those that cannot win are left out.
void drop_hopeless(std::vector<Precision>& precisions, const ProductKinds& products) {
  const auto has = [&](Precision precision) { return std::ranges::count(precisions, precision) > 0; };
  if (!has(Precision::w8a8) || !has(Precision::w8_dynamic)) return;
  // A transformer's outliers spoil fixed ranges, which are no faster there.
  if (products.has_attention && products.dynamic_share > 0.98) std::erase(precisions, Precision::w8a8);
  if (products.dynamic_share < 0.02) std::erase(precisions, Precision::w8_dynamic);
}

/// Blocks lie between dynamic ranges and float, in accuracy and in speed. Long ones are much the faster.
std::vector<Mapping> with_blocks(Mapping mapping, std::vector<Precision> precisions) {
  constexpr int long_block = 128;
  mapping.set_global(mapping.global_config().over({.block_size = long_block}));
  precisions.insert(std::ranges::find(precisions, Precision::w8), Precision::w8_blocks);
  return candidate_mappings({mapping}, precisions);
}

Choice choose_unmeasured(const Job& job, const Mapping& mapping) {
  const Target& target = job.target;
  Choice choice;
  for (const Precision precision :
       {needs_integers(target) ? target.first_static() : Precision::w8, Precision::fp16, Precision::float32}) {
    if (!target.offers(precision)) continue;
    choice.mapping = with_precision(mapping, precision);
    choice.candidate =
        lower_candidate(job, plan_candidate(job, choice.mapping, {.least_stored_weights = least_stored_weights}));
    const double size_ratio = choice.candidate.verdict.size_ratio();
    const Census layers = census_of(choice.candidate.plan);
    const bool stands =
        needs_integers(target) || !is_quantized(precision) || (layers.contains(precision) && size_ratio > 1);
    choice.trials.push_back({precision, stands ? "chosen" : "no smaller than float", {}, {}, size_ratio, layers});
    if (stands) break;
  }
  return choice;
}

}  // namespace

std::vector<Precision> usual_candidates(const Target& target, Aim aim, bool needs_size, bool can_calibrate) {
  using enum Precision;
  const bool is_accelerator = needs_integers(target);
  std::vector<Precision> all{w8a8, w8_dynamic, w8, fp16, float32};
  if (is_accelerator) all = target.offers(w8a16) ? std::vector{w8a8, w8a16} : std::vector{w8a8, fp16, float32};
  if (aim == Aim::size || needs_size) all.insert(all.begin() + 1, {w4a8, w4});
  std::erase_if(all, [&](Precision precision) {
    return !target.offers(precision) || (is_static(precision) && !can_calibrate && !is_accelerator) ||
           (is_accelerator && !target.float_operators && !is_static(precision));
  });
  return all;
}

void distrust_ranges_of_empty_samples(const Job& job, std::vector<Mapping>& candidates) {
  const auto has_ranges = [](const Mapping& slot) { return is_static(global_precision(slot)); };
  if (!job.evaluator.tasks().finds_nothing || needs_integers(job.target) || std::ranges::all_of(candidates, has_ranges))
    return;
  if (std::erase_if(candidates, has_ranges) > 0)
    job.context.monitor().note(
        "ranges from samples without objects would clip real ones, so no static precision is tried; give samples that "
        "show some");
}

bool came_quantized(const Prepared& prepared) {
  return std::ranges::any_of(prepared.imported.kernels, [](const Kernel& kernel) {
    return has_integer_weights(kernel.precision) || is_float8(kernel.precision);
  });
}

std::optional<Precision> implied_precision(const Job& job, const std::optional<Encodings>& encodings) {
  const Target& target = job.target;
  std::map<Precision, int> counts;
  for (const Kernel& kernel : job.prepared.imported.kernels) {
    if (kernel.is_layer && is_quantized(kernel.precision))
      counts[kernel.precision] += computes_in_integers(kernel.precision) ? 2 : 1;
  }
  if (!counts.empty() && came_quantized(job.prepared)) {
    const Precision most = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    return target.offers(most) ? most : target.first_static();
  }
  if (!encodings) return std::nullopt;
  const auto is_wide = [](const auto& entry) { return bit_width(entry.second.type) == 16; };
  return target.offers(Precision::w8a16) && std::ranges::any_of(encodings->tensors, is_wide) ? Precision::w8a16
                                                                                             : target.first_static();
}

Precision usual_precision(const Job& job) { return job.can_calibrate() ? job.target.first_static() : Precision::w8; }

PlanOptions store_float_layers(const Job& job, const Mapping& mapping, bool measures) {
  if (job.prepared.known.float_layers.empty() || !implied_precision(job, {})) return {};
  if (!measures) return {.float_storage = Precision::w8};
  const auto verdict_of = [&](Precision storage) {
    Candidate candidate = lower_candidate(job, plan_candidate(job, mapping, {.float_storage = storage}));
    return std::pair{job.can_measure() ? evaluate_candidate(job, candidate) : Quality{}, candidate.verdict.bytes};
  };
  const auto [before, plain_bytes] = verdict_of(Precision::float32);
  for (const Precision storage : {Precision::w8, Precision::fp16}) {
    if (!job.target.offers(storage)) continue;
    const auto [after, bytes] = verdict_of(storage);
    // Another target's encodings may have cost more than the floor allows already.
    const auto holds = [](const GoalResult& floor) { return floor.slack(floor.with_margin) >= 0; };
    const bool is_accurate =
        std::ranges::all_of(
            judge_goals(floors_of(job.evaluator.tasks()), after, {}, {.least_db = default_margin.least_db}), holds) ||
        accuracy_db(after) >= accuracy_db(before) - 0.5;
    if (is_accurate && bytes < plain_bytes) return {.float_storage = storage};
  }
  return {.float_storage = Precision::float32};
}

Choice choose_mix(const Job& job, const Mapping& mapping) {
  const Target& target = job.target;
  if (!job.can_measure() || !has_floors(job)) return choose_unmeasured(job, mapping);

  const bool is_here = target.hardware != Hardware::accelerator && job.evaluator.can_time(*job.split.timing.dataset);
  const Aim aim = is_here ? Aim::latency : Aim::bit_ops;
  std::vector<Precision> precisions = usual_candidates(target, aim, false, job.can_calibrate());
  if (has_few_samples(job.split.widest) && !needs_integers(target)) {
    job.context.monitor().note(
        "the samples are too few to tell what rounding the activations would lose, so only weights are quantized; give "
        "more");
    std::erase_if(precisions, std::not_fn(runs_as_float));
  }
  SearchObjective objective;
  objective.goals = floors_of(job.evaluator.tasks());
  objective.goal_name = "the floor";
  objective.margin = default_margin;
  objective.aim = aim;
  objective.plan_options.least_stored_weights = least_stored_weights;
  objective.samples = samples_for(objective.goals, job.split, most_counted_batches);
  // The wide margin that few samples need would cost a small device its 8-bit kernels, so it gets all but the last.
  if (target.writes_tflite() && needs_integers(target))
    objective.samples = job.split.widest.spread(most_counted_batches);
  objective.more_samples = job.split.widest.spread(most_counted_batches);
  const MacCounts& macs =
      objective.macs.emplace(count_macs(job.prepared.model, objective.samples.spread(2), job.context));
  const ProductKinds products = products_in(job, macs);
  if (is_here && !job.evaluator.tasks().finds_nothing) drop_hopeless(precisions, products);
  objective.candidates = candidate_mappings({mapping}, precisions);
  distrust_ranges_of_empty_samples(job, objective.candidates);
  // A small model runs all of its samples in no time.
  constexpr double least_calibration_effort = 1e11;
  const bool is_thorough = job.calibration.options().effort == Effort::high;
  if (!is_thorough)
    job.calibration.allow_early_stop(
        static_cast<std::size_t>(std::clamp(least_calibration_effort / macs.effort(), 64.0, 4096.0)));
  objective.prefers_limits = false;
  if (is_here) objective.least_gain = least_gain;
  objective.least_gain_if_batches_lose = least_gain_if_batches_lose;
  if (target.hardware != Hardware::accelerator) objective.max_bytes = size_of(job.original()) - 1;
  Checkpoint memory;
  Deadline unlimited(job.context.monitor());
  const Strategy strategy = knapsack_strategy({.probing = 1.5e11,
                                               .trials = 3,
                                               .tries_fixed_ranges = false,
                                               .spare_time = is_thorough && is_here ? 1.0 / 3 : 0,
                                               .least_speedup = 1.2});
  const bool may_need_blocks =
      is_here && !job.evaluator.tasks().finds_nothing && products.has_attention && products.dynamic_share > 0.2 &&
      std::ranges::count(precisions, Precision::w8_dynamic) > 0 && target.offers(Precision::w8_blocks) &&
      job.context.runtime.has_all_block_kernels() && (mapping.global() || !mapping.has_global());
  if (may_need_blocks && !is_thorough) {
    // Most transformers do without, and need not pay for profiling them.
    SearchObjective first = objective;
    first.most_trials = 1;
    SearchResult fastest = search(job, first, strategy, memory, unlimited);
    if (fastest.point.is_accurate() && fastest.is_within_limits && fastest.stopped_by.empty())
      return std::move(fastest.choice);
  }
  if (may_need_blocks) objective.candidates = with_blocks(mapping, precisions);
  return search(job, objective, strategy, memory, unlimited).choice;
}

}  // namespace bitwright
