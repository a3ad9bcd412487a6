#include "bitwright/search/workbench.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/data/memory.h"
#include "bitwright/graph/operators.h"
#include "bitwright/observe/collect.h"
#include "bitwright/observe/ranges.h"
#include "bitwright/quant/attention.h"
#include "bitwright/quant/integer_ports.h"
#include "bitwright/quant/rules.h"
#include "bitwright/verify/audit.h"

namespace bitwright {
namespace {

/// With fewer, calibration needs them all.
constexpr std::size_t least_batches_to_split = 4;

}  // namespace

bool Candidate::uses(Precision precision) const {
  return std::ranges::count(plan.kernels, precision, &Kernel::precision) > 0;
}

Workbench::Workbench(const Model& original, const Target& target, const RewriteOptions& rewrites,
                     const Evidence& evidence, Measures measures, const Context& context,
                     const std::optional<RefineOptions>& refining, double held_out_share)
    : original_(original),
      target_(target),
      evidence_(evidence),
      measures_(measures),
      rewrites_(as_observed(rewrites, evidence.statistics)),
      context_(context_for(target, context)),
      prepared_(prepare(original, target, rewrites_, context.runtime)),
      known_(known_encodings(prepared_.model, prepared_.imported)) {
  tell_of(prepared_.changes, context.monitor());
  if (evidence.encodings) add_encodings(known_, *evidence.encodings, original, prepared_.model, context.monitor());
  if ((evidence.data || evidence.stream) && evidence.statistics)
    fail("both samples and statistics are given to calibrate on; give one, and samples to judge on as --eval-data");
  if (evidence.data && evidence.stream) fail("both a dataset and a stream are given to calibrate on; give one");
  // Weights that were rounded once, or whose encodings are given, are kept as they are.
  if (prepared_.imported.kernels.empty() && !evidence.encodings) refining_ = refining;
  if (evidence.stream && (refining_ || (measures != Measures::none && !evidence.eval_data))) {
    spooled_ = spool(*evidence.stream, context.monitor());
    evidence_ = {.data = spooled_.get(), .eval_data = evidence.eval_data};
  }
  if (evidence_.data) calibration_ = Samples::all_of(*evidence_.data);
  const std::size_t count = calibration_.indices.size();
  if (count >= least_batches_to_split) {
    std::tie(fitting_, trial_) = calibration_.split(held_out_share);
  } else if (refining_ && count > 0) {
    context.monitor().note(
        fmt::format("winning accuracy back takes {} batches of samples or more", least_batches_to_split));
  }
  if (measures == Measures::none) return;
  evaluation_ = evidence.eval_data ? Samples::all_of(*evidence.eval_data) : calibration_;
  if (evidence.eval_data || !trial_.dataset) return;
  calibration_ = fitting_;
  evaluation_ = trial_;
}

Calibration Workbench::calibrate(const Model& model, const CollectOptions& options, bool in_halves) const {
  const BatchStream own = calibration_.stream();
  if (!in_halves || options.moving_average)
    return {collect_statistics(model, evidence_.stream ? *evidence_.stream : own, options, context_)};
  const auto fold_of = [&](std::size_t position) -> std::size_t {
    const auto found = std::ranges::lower_bound(fitting_.indices, calibration_.indices[position]);
    return found == fitting_.indices.end() || *found != calibration_.indices[position]
               ? 2
               : (found - fitting_.indices.begin()) % 2;
  };
  std::vector<Statistics> folds = collect_folds(model, own, 3, fold_of, options, context_);
  folds[2].merge(folds[0]);
  folds[2].merge(folds[1]);
  return {std::move(folds[2]), std::array{std::move(folds[0]), std::move(folds[1])}};
}

bool Workbench::calibrate_for(std::span<const Mapping> mappings) {
  if (!evidence_.data && !evidence_.stream) return false;
  bool needed = false;
  CollectOptions options{.histograms = false};
  for (const Mapping& mapping : mappings) {
    for (const auto& [id, rule] : resolve_rules(prepared_.model, mapping, target_)) {
      if (!is_static(rule.precision())) continue;
      const Calibrator calibrator = rule.config.calibrator.value_or(Calibrator::minmax);
      needed = true;
      options.histograms |= needs_histogram(calibrator);
      options.moving_average |= calibrator == Calibrator::moving_average;
    }
  }
  if (needed && !collected_) {
    collect_options_ = options;
    collected_ = calibrate(prepared_.model, options, refining_ && trial_.dataset);
  }
  return needed;
}

const Statistics* Workbench::statistics_for(const Mapping& mapping) {
  return calibrate_for({&mapping, 1}) && collected_ ? &collected_->whole : evidence_.statistics;
}

std::map<NodeId, Precision> Workbench::precisions(const Mapping& mapping, PlanOptions options) {
  options.known = &known_;
  return precisions_under(prepared_.model, mapping, target_, statistics_for(mapping), options);
}

std::optional<Precision> Workbench::keep_imported_layers() {
  std::map<Precision, int> counts;
  for (const Kernel& kernel : prepared_.imported.kernels) {
    if (!kernel.is_layer) continue;
    if (kernel.precision == Precision::float32 && !has(prepared_.model[kernel.node], Trait::quantized))
      known_.float_layers.insert(kernel.node);
    if (kernel.precision != Precision::float32)
      counts[kernel.precision] += computes_in_integers(kernel.precision) ? 2 : 1;
  }
  if (counts.empty()) {
    known_.float_layers.clear();
    return std::nullopt;
  }
  known_.float_storage = Precision::w8;
  const Precision most = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  return target_.offers(most) ? most : target_.first_static();
}

Candidate Workbench::plan(const Mapping& mapping, PlanOptions options) {
  options.known = &known_;
  Candidate candidate{.model = prepared_.model,
                      .plan = make_plan(prepared_.model, mapping, target_, statistics_for(mapping), options)};
  candidate.log = adapt(candidate.model, candidate.plan, target_, rewrites_, context_.runtime);
  return candidate;
}

void Workbench::lower_plan(Candidate& candidate) const {
  candidate.lowered = lower(candidate.model, candidate.plan);
  Preparation preparation = prepared_.preparation;
  preparation.factors = candidate.factors;
  publish_rescaling(candidate.lowered.model, preparation);
  candidate.verdict = unmeasured_verdict(original_, candidate.lowered.model, context_);
}

Candidate Workbench::build(const Mapping& mapping, const PlanOptions& options) {
  Candidate candidate = plan(mapping, options);
  lower_plan(candidate);
  return candidate;
}

bool Workbench::can_refine(const Mapping& mapping) const {
  return refining_ && trial_.dataset && has_steps(prepared_.model, mapping, target_, refining_->effort);
}

Quality Workbench::judge(const Model& model, Plan plan) {
  const std::size_t most_batches = refining_ && refining_->effort == Effort::high ? 64 : 24;
  adapt(model, plan, target_, rewrites_, context_.runtime);
  const Session session =
      load_result(with_float_ports(lower(model, plan).model, original_), original_, context_, {.keeps_memory = false});
  return evaluator().measure(session, trial_.spread(most_batches), "trying a step");
}

Candidate Workbench::refine(const Mapping& mapping, PlanOptions options, const std::vector<StepReport>* decided) {
  if (!can_refine(mapping)) return build(mapping, options);
  options.known = &known_;
  const bool is_calibrated = statistics_for(mapping) != nullptr;
  Refinery& refinery =
      refinery_ ? *refinery_
                : refinery_.emplace(prepared_.model, target_, fitting_, refining_.value_or(RefineOptions{}), context_);
  RefineJob job{mapping, options, is_calibrated && collected_ ? &*collected_ : nullptr,
                [&](const Model& model) { return calibrate(model, collect_options_, true); }};
  job.decided = decided;
  if (!decided) job.judge = [&](const Model& model, const Plan& plan) { return judge(model, plan); };
  Refined refined = refinery.refine(job);
  Candidate candidate{std::move(refined.model), std::move(refined.factors), std::move(refined.plan),
                      std::move(refined.steps)};
  candidate.log = adapt(candidate.model, candidate.plan, target_, rewrites_, context_.runtime);
  lower_plan(candidate);
  return candidate;
}

void Workbench::try_fused_attention(Candidate& candidate) {
  constexpr double least_speedup = 1.03;
  constexpr double most_loss_db = 0.5;
  if (!target_.attention_kernel || !can_measure() || candidate.verdict.simulated) return;
  Model probe = candidate.lowered.model;
  StepReport report{.step = Step::attention, .layers = static_cast<std::size_t>(fuse_attention(probe))};
  if (report.layers == 0) return;
  Candidate fused{.model = candidate.model,
                  .factors = candidate.factors,
                  .plan = candidate.plan,
                  .steps = candidate.steps,
                  .log = candidate.log};
  fused.plan.notation.fused_attention = true;
  lower_plan(fused);
  try {
    measure_quality(candidate);
    measure_quality(fused);
    report.gain_db = fused.verdict.quality.value_or(Quality{}).sqnr_db.value_or(0) -
                     candidate.verdict.quality.value_or(Quality{}).sqnr_db.value_or(0);
    const bool is_exact = fused.verdict.quality.value_or(Quality{}).sqnr_db > 80;
    if (is_exact) report.gain_db = 0;
    report.kept = report.gain_db > -most_loss_db &&
                  time_against(session_of(candidate), session_of(fused), evaluation_, context_.monitor()).speedup() >=
                      least_speedup;
  } catch (const std::logic_error& refusal) {
    context_.monitor().note(fmt::format("attention is not fused: {}", refusal.what()));
  }
  if (report.kept) {
    measure_speed(fused);
    candidate = std::move(fused);
  }
  candidate.steps.push_back(report);
}

PortablePlan Workbench::portable(const Candidate& candidate) const {
  PortablePlan portable = make_portable(candidate.plan, candidate.model, prepared_.preparation);
  portable.preparation.factors = candidate.factors;
  return portable;
}

Evaluator& Workbench::evaluator() {
  return evaluator_ ? *evaluator_
                    : evaluator_.emplace(original_, context_, measures_ == Measures::several || refining_,
                                         is_quantized(original_));
}

const Session& Workbench::session_of(Candidate& candidate) const {
  if (candidate.session) return *candidate.session;
  const Session& session = candidate.session.emplace(
      check_and_load(with_float_ports(candidate.lowered.model, original_), original_, context_));
  candidate.verdict.loaded = true;
  return session;
}

void Workbench::load(Candidate& candidate) const { session_of(candidate); }

void Workbench::measure_speed(Candidate& candidate) {
  if (!candidate.verdict.simulated) candidate.verdict.speed = evaluator().time(session_of(candidate), evaluation_);
}

Quality Workbench::measure(Candidate& candidate, const Samples& samples, std::string_view stage) {
  return evaluator().measure(session_of(candidate), samples, stage);
}

/// A model does no worse on the samples that it was fitted to than on new ones. So if those show much more error than
/// the few that were held out, the few were lucky.
void Workbench::check_for_lucky_samples(Candidate& candidate) {
  constexpr double sure_error_db = 0.75;
  constexpr double least_gap_db = 1.5;
  constexpr std::size_t most_batches = 256;
  const Quality few = candidate.verdict.quality.value_or(Quality{});
  if (std::ranges::none_of(few.outputs, [](const OutputQuality& output) { return output.error_db > sure_error_db; }))
    return;
  Quality all = measure(candidate, Samples::all_of(*evaluation_.dataset).spread(most_batches), "verifying");
  if (!(all.sqnr_db < few.sqnr_db.value_or(0) - least_gap_db)) return;
  candidate.verdict.quality = std::move(all);
  candidate.verdict.held_out = false;
}

void Workbench::measure_quality(Candidate& candidate) {
  const bool calibrated = candidate.has_seen_samples();
  const bool widens = !calibrated && !evidence_.eval_data;
  if (candidate.verdict.held_out) return;
  const Samples samples = widens ? Samples::all_of(*evaluation_.dataset) : evaluation_;
  if (!candidate.verdict.quality || candidate.verdict.quality->batch_count != samples.indices.size())
    candidate.verdict.quality = measure(candidate, samples, "verifying");
  const bool same_files = evidence_.data && evidence_.eval_data && !evidence_.data->files().empty() &&
                          evidence_.data->files() == evidence_.eval_data->files();
  const bool overlaps = evidence_.eval_data ? same_files || evidence_.data == evidence_.eval_data
                                            : calibration_.indices == evaluation_.indices;
  candidate.verdict.held_out = !calibrated || !overlaps;
  if (calibrated && !overlaps && !evidence_.eval_data) check_for_lucky_samples(candidate);
}

}  // namespace bitwright
