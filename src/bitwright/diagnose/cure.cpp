#include "bitwright/diagnose/cure.h"

#include <algorithm>

#include "bitwright/search/default_choice.h"
#include "bitwright/search/mixed_precision_knapsack/strategy.h"

namespace bitwright {
namespace {

/// A cure keeps this share of the speed and grows no more than this, if any remedy that gains does.
constexpr double least_speed = 0.88;
constexpr double most_growth = 1.35;

class CureSearch {
 public:
  CureSearch(Attempts& attempts, const Job& job, const Attempt& start)
      : attempts_(attempts), job_(job), start_(start), cure_(start) {}

  /// Each round may spend only a little of the time, so it starts from the layers that the last one spared.
  void add_float_fallback() {
    constexpr int most_rounds = 3;
    const Config global = start_.mapping.global_config();
    for (int round = 0; round < most_rounds && global.step(Step::sparing) != false && job_.split.validation.dataset;
         ++round) {
      std::vector<StepReport> steps = cure_.steps;
      std::erase_if(steps, [](const StepReport& step) { return step.step == Step::sparing; });
      steps.push_back({Step::sparing, true});
      Mapping mapping = start_.mapping;
      for (const auto& [name, config] : cure_.stored.names()) {
        if (std::ranges::count(start_.stored.names(), name, [](const auto& rule) { return rule.first; }) == 0)
          mapping.set_name(name, config);
      }
      if (!adopts(attempts_.attempt(job_, mapping.set_global(global.with(Step::sparing)), &steps))) return;
    }
  }

  void add_remedy_of(const Finding& finding) {
    for (const Remedy& remedy : finding.remedies) {
      if (adopts(attempts_.with_rules(job_, cure_, remedy.rules))) return;
    }
  }

  /// An error that is spread over many layers has no cure in a few, so this searches all of them.
  void try_most_exact_mix() {
    constexpr double enough_db = 5;
    const Precision precision = global_precision(start_.mapping);
    if (cure_.gain_over(start_) > enough_db || !job_.evaluator.times_screened() || !job_.split.validation.dataset ||
        runs_as_float(precision))
      return;
    // Where integers are far faster than float, no layer that matters can leave them within the limit.
    constexpr double most_speedup = 1.8;
    const double speedup = job_.evaluator.time(*start_.model, job_.split.timing).value_or(Speed{1, 1}).speedup();
    if (speedup > most_speedup) return;
    SearchObjective objective;
    for (const Precision each : usual_candidates(job_.target, Aim::latency, false, false)) {
      if (is_storage_only(each)) objective.candidates.push_back(with_precision(start_.mapping, each));
    }
    objective.candidates.insert(objective.candidates.begin(), start_.mapping);
    for (Mapping& slot : objective.candidates) slot = for_searching(slot, job_.calibration.options().effort);
    objective.minimizes_error = true;
    objective.samples = job_.split.validation;
    objective.min_speedup = (1 + least_speed) / 2 * speedup;
    objective.max_bytes = static_cast<std::uint64_t>(cure_.bytes);
    Checkpoint memory;
    Deadline unlimited(job_.context.monitor());
    const Strategy strategy = knapsack_strategy({.probing = 1.5e11, .trials = 1});
    adopts(attempts_.attempt(job_, search(job_, objective, strategy, memory, unlimited).choice.mapping, nullptr));
  }

  std::optional<Remedy> finish() {
    const Attempt& in_hand = attempts_.in_hand();
    if (least_dear_ && !cure_.beats(in_hand)) cure_.mapping = least_dear_->second;
    // The user's own run judges each step again, so the figures must be of such a run.
    if (cure_.mapping != start_.mapping) cure_ = attempts_.attempt(job_, cure_.mapping, nullptr);
    if (!cure_.beats(in_hand)) return std::nullopt;
    return attempts_.report(cure_.mapping, cure_, in_hand, job_.context.monitor());
  }

 private:
  bool adopts(Attempt tried) {
    if (!tried.beats(cure_)) return false;
    // Where the target cannot be timed, bit-ops stand for its time.
    const double speed = attempts_.report({}, tried, cure_, job_.context.monitor())
                             .speed.value_or(tried.bit_ops > 0 ? start_.bit_ops / tried.bit_ops : 1);
    const double excess = std::max(least_speed / speed, tried.bytes / start_.bytes / most_growth);
    if (excess > 1 && (!least_dear_ || excess < least_dear_->first)) least_dear_ = {excess, tried.mapping};
    if (excess <= 1) cure_ = std::move(tried);
    return excess <= 1;
  }

  Attempts& attempts_;
  const Job& job_;
  const Attempt& start_;
  Attempt cure_;
  /// Of the configs that gain and cost too much, this one exceeds a limit by the least factor.
  std::optional<std::pair<double, Mapping>> least_dear_;
};

}  // namespace

bool Attempt::beats(const Attempt& other) const {
  // A smaller gain may be chance.
  constexpr double least_gain_db = 0.4;
  return gain_over(other) > least_gain_db && accuracy_db > other.accuracy_db + least_gain_db;
}

Attempts::Attempts(Evaluator& evaluator, const Model& in_hand, Samples judged)
    : evaluator_(evaluator), judged_(std::move(judged)) {
  score(in_hand_, evaluator.load(in_hand, {.is_input = true, .keeps_memory = false, .screens = true}));
}

Attempt Attempts::attempt(const Job& job, Mapping mapping, const std::vector<StepReport>* decided) {
  Attempt tried{std::move(mapping)};
  try {
    const Candidate candidate = lower_candidate(job, refine_candidate(job, tried.mapping, {}, decided));
    tried.steps = candidate.steps;
    tried.bytes = static_cast<double>(candidate.verdict.bytes);
    if (!job.evaluator.times_screened() && !macs_)
      macs_ = count_macs(job.prepared.model, judged_.spread(1), job.context);
    if (macs_) tried.bit_ops = macs_->bit_ops(job.prepared.model, candidate.plan);
    for (const Kernel& kernel : candidate.plan.kernels) {
      if (kernel.is_layer && is_storage_only(kernel.precision))
        tried.stored.set_name(candidate.model.label(kernel.node), Config{kernel.precision});
    }
    score(tried, evaluator_.load(candidate.lowered.model, {.keeps_memory = false, .screens = true}));
  } catch (const Refused&) {
    tried.model.reset();
  }
  return tried;
}

Attempt Attempts::with_rules(const Job& job, const Attempt& base, const Mapping& rules) {
  constexpr double large_gain_db = 6;
  const auto has_steps = [](const Config& config) { return config.takes_any_step(Effort::low); };
  const Mapping mapping = Mapping(base.mapping).set_all(rules);
  if (std::ranges::any_of(rules.configs(), has_steps)) return attempt(job, mapping, nullptr);
  const Attempt repeated = attempt(job, mapping, &base.steps);
  return repeated.gain_over(base) > large_gain_db && !base.steps.empty() ? attempt(job, mapping, nullptr) : repeated;
}

Remedy Attempts::report(Mapping rules, const Attempt& tried, const Attempt& before, Monitor& monitor) const {
  Remedy remedy{std::move(rules), tried.sqnr_db, tried.gain_over(before)};
  if (tried.model && evaluator_.times_screened())
    remedy.speed = time_against(*in_hand_.model, *tried.model, judged_, monitor).speedup();
  return remedy;
}

void Attempts::score(Attempt& tried, std::shared_ptr<JudgedModel> model) {
  const Quality quality = evaluator_.score_quickly(*model, judged_, "trying remedies");
  tried.model = std::move(model);
  tried.sqnr_db = quality.sqnr_db.value_or(0);
  tried.accuracy_db = accuracy_db(quality);
  samples_ = quality.samples;
}

std::optional<Remedy> find_cure(Attempts& attempts, const Job& job, const Attempt& start,
                                const std::vector<Finding>& findings) {
  CureSearch cure(attempts, job, start);
  cure.add_float_fallback();
  for (const Finding& finding : findings) cure.add_remedy_of(finding);
  cure.try_most_exact_mix();
  return cure.finish();
}

}  // namespace bitwright
