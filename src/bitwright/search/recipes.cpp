#include "bitwright/search/recipes.h"

#include <fmt/format.h>

#include <algorithm>

#include "bitwright/search/quick/quick.h"

namespace bitwright {
namespace {

/// Other samples than ours will give a few dB more or less.
constexpr Caution default_caution{.least_db = 2, .standard_errors = 2, .most_db = 10};
/// Anything less is within the noise of timing.
constexpr double least_gain = 1.05;

Choice choose_unmeasured(Workbench& workbench, const Mapping& mapping) {
  const Target& target = workbench.target();
  const bool needs_integers = target.hardware == Hardware::accelerator && target.offers(target.first_static());
  Choice choice;
  for (const Precision precision :
       {needs_integers ? target.first_static() : Precision::w8, Precision::fp16, Precision::float32}) {
    if (!target.offers(precision)) continue;
    choice.mapping = with_precision(mapping, precision);
    choice.candidate = workbench.build(choice.mapping, {.least_stored_weights = least_stored_weights});
    const double size_ratio = choice.candidate.verdict.size_ratio();
    const bool stands =
        needs_integers || precision == Precision::float32 || (choice.candidate.uses(precision) && size_ratio > 1);
    choice.trials.push_back(
        {precision, stands ? "chosen" : "no smaller than float", {}, {}, size_ratio, census_of(choice.candidate.plan)});
    if (stands) break;
  }
  return choice;
}

}  // namespace

Candidate with_float_layers_stored(Workbench& workbench, const Mapping& mapping) {
  const auto build = [&](Precision storage) {
    workbench.store_float_layers_as(storage);
    Candidate candidate = workbench.build(mapping);
    if (workbench.can_measure()) workbench.measure_quality(candidate);
    return candidate;
  };
  Candidate plain = build(Precision::float32);
  const Quality before = plain.verdict.quality.value_or(Quality{});
  for (const Precision storage : {Precision::w8, Precision::fp16}) {
    if (!workbench.has_float_layers() || !workbench.target().offers(storage)) continue;
    Candidate stored = build(storage);
    const Quality after = stored.verdict.quality.value_or(Quality{});
    // Another target's encodings may have cost more than the floor allows already.
    const bool is_accurate =
        after.sqnr_db
            ? *after.sqnr_db >= std::min(least_sqnr_db + default_caution.least_db, before.sqnr_db.value_or(0) - 0.5)
            : after.agreement.value_or(1) >= std::min(least_agreement, before.agreement.value_or(1));
    if (is_accurate && stored.verdict.bytes < plain.verdict.bytes) return stored;
  }
  return plain;
}

Mapping with_precision(Mapping mapping, Precision precision) {
  return mapping.set_global(Config{precision}.over(mapping.global().value_or(Config{})));
}

Mapping for_searching(Mapping mapping, Effort effort) {
  if (mapping.has_global() && !mapping.global()) return mapping;
  for (const Step step : {Step::sparing, Step::narrowing}) {
    const Config global = mapping.global().value_or(Config{});
    if (!global.step(step) && global.takes(step, effort)) mapping.set_global(global.with(step, false));
  }
  return mapping;
}

Choice choose_mix(Workbench& workbench, const Mapping& mapping) {
  const Target& target = workbench.target();
  const auto& outputs = workbench.original().outputs();
  const bool has_floats = std::ranges::any_of(outputs, [](const Port& port) { return is_float(port.type.elem); });
  if (!workbench.can_measure() || (!has_floats && !is_numeric(outputs.at(0).type.elem)))
    return choose_unmeasured(workbench, mapping);

  const bool is_here = !workbench.context().runtime.options().simulates && target.hardware != Hardware::accelerator;
  Brief brief;
  brief.goals.push_back(has_floats ? Goal{Goal::Kind::min_sqnr, least_sqnr_db}
                                   : Goal{Goal::Kind::min_agreement, least_agreement});
  brief.caution = default_caution;
  brief.prefers_limits = false;
  brief.aim = is_here ? Aim::latency : Aim::bit_ops;
  if (is_here) brief.least_gain = least_gain;
  brief.samples = workbench.evaluation();
  brief.plan_options.least_stored_weights = least_stored_weights;
  if (target.hardware != Hardware::accelerator) brief.max_bytes = size_of(workbench.original()) - 1;
  const Space space(
      workbench, candidate_mappings({mapping}, usual_candidates(target, brief.aim, false, workbench.can_calibrate())),
      brief.plan_options);
  Checkpoint memory;
  Deadline unlimited(workbench.context().monitor());
  Trials trials(workbench, brief, memory, unlimited);
  Choice choice;
  search_quickly(space, trials, {.probing = 1.5e11, .trials = 3, .tries_fixed_ranges = false}, choice.trials);
  const Point& best = *trials.best();
  if (!best.figures.failure.empty()) throw std::logic_error(best.figures.failure);
  trials.add_reports(choice.trials, best);
  for (Trial& trial : choice.trials) {
    // The user gave no goal, so ours is named.
    const std::size_t position = trial.outcome.find("the goal");
    if (position == std::string::npos) continue;
    trial.outcome.resize(position);
    trial.outcome += has_floats ? fmt::format("the floor of {} dB", least_sqnr_db) : "the floor";
  }
  choice.mapping = best.mix.mapping;
  choice.candidate = trials.take(best);
  workbench.measure_quality(choice.candidate);
  if (!choice.candidate.verdict.speed) workbench.measure_speed(choice.candidate);
  return choice;
}

}  // namespace bitwright
