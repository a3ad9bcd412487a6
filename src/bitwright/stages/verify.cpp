#include "bitwright/stages/verify.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/measure/kept_times.h"
#include "bitwright/onnx/check.h"
#include "bitwright/quant/attention.h"

namespace bitwright {
namespace {

/// A model does no worse on the samples that it was fitted to than on new ones. So if those show much more error than
/// the few that were held out, the few were lucky.
void check_for_lucky_samples(const Job& job, Candidate& candidate) {
  constexpr double sure_reach_db = 2;
  constexpr double quick_seconds = 0.002;
  constexpr double least_gap_db = 1.5;
  Quality few = candidate.verdict.quality.value_or(Quality{});
  const MetricValue* sqnr = few.find("sqnr_db");
  if (!sqnr || !sqnr->interval || job.split.all.indices.size() <= few.batch_count) return;
  const bool is_doubtful =
      sqnr->value - sqnr->interval->first > sure_reach_db || few.batch_count < least_batches_to_test;
  const bool is_quick = candidate.verdict.speed && candidate.verdict.speed->float_seconds < quick_seconds;
  if ((!is_doubtful && !is_quick) || !job.backend().screens_itself()) return;
  const bool is_slow = candidate.verdict.speed && candidate.verdict.speed->float_seconds > 4 * quick_seconds;
  const std::size_t most_batches = is_slow ? 96 : 256;
  const Quality all =
      job.evaluator.score(load_candidate(job, candidate), job.split.all.spread(most_batches), "verifying");
  // An interval that reaches down to their figure has said as much already.
  if (!(all.sqnr_db < std::min(sqnr->value - least_gap_db, sqnr->interval->first))) return;
  for (MetricValue& own : few.metrics) {
    const auto other = std::ranges::find_if(
        all.metrics, [&](const MetricValue& each) { return each.output == own.output && each.metric == own.metric; });
    if (own.interval && other != all.metrics.end())
      own.interval = std::minmax({own.interval->first, own.interval->second, other->value});
  }
  candidate.verdict.quality = std::move(few);
  candidate.verdict.sqnr_db_on_all = all.sqnr_db;
}

double measured_db(const Job& job, Candidate& candidate) {
  return evaluate_candidate(job, candidate).sqnr_db.value_or(0);
}

}  // namespace

const JudgedModel& load_candidate(const Job& job, Candidate& candidate) {
  if (candidate.executable) return *candidate.executable;
  require_valid(candidate.lowered.model, job.original());
  candidate.executable = job.evaluator.load(candidate.lowered.model, {.as_saved = true});
  candidate.verdict.loaded = true;
  return *candidate.executable;
}

void measure_speed(const Job& job, Candidate& candidate) {
  if (candidate.verdict.is_timed() && !candidate.verdict.speed)
    candidate.verdict.speed = job.evaluator.time(load_candidate(job, candidate), job.split.timing);
}

void measure_memory(const Job& job, Candidate& candidate) {
  if (!candidate.verdict.memory)
    candidate.verdict.memory = job.evaluator.memory(candidate.lowered.model, job.split.timing);
}

Quality evaluate_candidate(const Job& job, Candidate& candidate) {
  return job.evaluator.score(load_candidate(job, candidate), job.split.evaluation, "trying a model");
}

void measure_quality(const Job& job, Candidate& candidate, bool was_chosen) {
  const Split& split = job.split;
  // A candidate that has seen no sample can be judged on all of them.
  const bool has_seen = was_chosen || candidate.is_calibrated() || !candidate.steps.empty();
  const Samples& samples = !has_seen && split.all.dataset ? split.all : split.test.dataset ? split.test : split.widest;
  Verdict& verdict = candidate.verdict;
  verdict.tasks = job.evaluator.tasks();
  verdict.quality = job.evaluator.score(load_candidate(job, candidate), samples, "verifying");
  verdict.run = load_candidate(job, candidate).report();
  verdict.held_out = !has_seen || (split.test.dataset && !split.overlaps);
}

void verify_candidate(const Job& job, Candidate& candidate, bool was_chosen) {
  if (!job.can_measure()) return;
  measure_quality(job, candidate, was_chosen);
  measure_speed(job, candidate);
  check_for_lucky_samples(job, candidate);
  measure_memory(job, candidate);
}

void try_fused_attention(const Job& job, Candidate& candidate) {
  constexpr double least_speedup = 1.03;
  constexpr double most_loss_db = 0.5;
  constexpr double as_good_as_exact_db = 80;
  if (!job.target.attention_kernel || !job.can_measure() || !job.evaluator.times_screened()) return;
  Model probe = candidate.lowered.model;
  StepReport report{.step = Step::attention, .layers = static_cast<std::size_t>(fuse_attention(probe))};
  if (report.layers == 0) return;
  Candidate fused = candidate;
  fused.plan.notation.fused_attention = true;
  fused = lower_candidate(job, std::move(fused));
  try {
    const double fused_db = measured_db(job, fused);
    report.gain_db = fused_db > as_good_as_exact_db ? 0 : fused_db - measured_db(job, candidate);
    const double speedup =
        KeptTimes::recall(job.kept_times, fmt::format("fused attention in {} bytes", candidate.verdict.bytes), [&] {
          return time_against(load_candidate(job, candidate), load_candidate(job, fused), job.split.timing,
                              job.context.monitor())
              .speedup();
        });
    report.kept = report.gain_db > -most_loss_db && speedup >= least_speedup;
  } catch (const Refused& refusal) {
    job.context.monitor().note(fmt::format("attention is not fused: {}", refusal.what()));
  }
  if (report.kept) candidate = std::move(fused);
  candidate.steps.push_back(report);
}

}  // namespace bitwright
