#include "bitwright/stages/verify.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/onnx/check.h"
#include "bitwright/quant/attention.h"

namespace bitwright {
namespace {

/// A model does no worse on the samples that it was fitted to than on new ones. So if those show much more error than
/// the few that were held out, the few were lucky.
void check_for_lucky_samples(const Job& job, Candidate& candidate) {
  constexpr double sure_error_db = 0.75;
  constexpr double least_gap_db = 1.5;
  constexpr std::size_t most_batches = 256;
  const Quality few = candidate.verdict.quality.value_or(Quality{});
  if (job.split.widest.indices.size() == few.batch_count ||
      std::ranges::none_of(few.outputs, [](const OutputQuality& output) { return output.error_db > sure_error_db; }))
    return;
  Quality all = job.evaluator.score(load_candidate(job, candidate), job.split.widest.spread(most_batches), "verifying");
  if (!(all.sqnr_db < few.sqnr_db.value_or(0) - least_gap_db)) return;
  candidate.verdict.quality = std::move(all);
  candidate.verdict.held_out = false;
}

double measured_db(const Job& job, Candidate& candidate) {
  measure_quality(job, candidate);
  return candidate.verdict.quality.value_or(Quality{}).sqnr_db.value_or(0);
}

}  // namespace

const Executable& load_candidate(const Job& job, Candidate& candidate) {
  if (candidate.executable) return *candidate.executable;
  require_valid(candidate.lowered.model, job.original());
  candidate.executable = job.evaluator.load(candidate.lowered.model, {.as_saved = true});
  candidate.verdict.loaded = true;
  return *candidate.executable;
}

void measure_speed(const Job& job, Candidate& candidate) {
  if (!candidate.verdict.simulated && !candidate.verdict.speed)
    candidate.verdict.speed = job.evaluator.time(load_candidate(job, candidate), job.split.evaluation);
}

void measure_quality(const Job& job, Candidate& candidate) {
  Verdict& verdict = candidate.verdict;
  if (verdict.held_out) return;
  // A candidate that has seen no sample can be judged on all of them.
  const bool is_fitted = candidate.is_calibrated() || std::ranges::any_of(candidate.steps, &StepReport::kept);
  const Samples& samples = is_fitted ? job.split.evaluation : job.split.widest;
  if (!verdict.quality || verdict.quality->batch_count != samples.indices.size())
    verdict.quality = job.evaluator.score(load_candidate(job, candidate), samples, "verifying");
  verdict.held_out = !is_fitted || !job.split.overlaps;
  check_for_lucky_samples(job, candidate);
}

void verify_candidate(const Job& job, Candidate& candidate) {
  if (!job.can_measure()) return;
  measure_quality(job, candidate);
  measure_speed(job, candidate);
}

void try_fused_attention(const Job& job, Candidate& candidate) {
  constexpr double least_speedup = 1.03;
  constexpr double most_loss_db = 0.5;
  constexpr double as_good_as_exact_db = 80;
  if (!job.target.attention_kernel || !job.can_measure() || candidate.verdict.simulated) return;
  Model probe = candidate.lowered.model;
  StepReport report{.step = Step::attention, .layers = static_cast<std::size_t>(fuse_attention(probe))};
  if (report.layers == 0) return;
  Candidate fused = candidate;
  fused.plan.notation.fused_attention = true;
  fused = lower_candidate(job, std::move(fused));
  try {
    const double fused_db = measured_db(job, fused);
    report.gain_db = fused_db > as_good_as_exact_db ? 0 : fused_db - measured_db(job, candidate);
    const Speed speed = time_against(load_candidate(job, candidate), load_candidate(job, fused), job.split.evaluation,
                                     job.context.monitor());
    report.kept = report.gain_db > -most_loss_db && speed.speedup() >= least_speedup;
  } catch (const Refused& refusal) {
    job.context.monitor().note(fmt::format("attention is not fused: {}", refusal.what()));
  }
  if (report.kept) candidate = std::move(fused);
  candidate.steps.push_back(report);
}

}  // namespace bitwright
