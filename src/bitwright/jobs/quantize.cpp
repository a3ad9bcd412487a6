#include "bitwright/quantize.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/jobs/summarize.h"
#include "bitwright/measure/kept_times.h"
#include "bitwright/search/default_choice.h"
#include "bitwright/stages/deployment.h"

namespace bitwright {
namespace {

SplitOptions split_options(const QuantizeOptions& options, const Request& request, const Prepared& prepared) {
  // Weights that were rounded once, or whose encodings are given, are kept as they are.
  const bool keeps_weights = came_quantized(prepared) || options.encodings;
  return {.verifies = options.verify || !request.names_a_precision,
          .searches = !request.names_a_precision,
          .refines = !keeps_weights && asks_for_steps({&request.mapping, 1}, options.refining.effort),
          .keeps_batches = averages_batches({&request.mapping, 1})};
}

/// Returns all that decides how long the job's models take, but their rules.
std::string timing_scope(const Prepared& prepared, const Target& target, const Split& split,
                         const Evaluator& evaluator) {
  std::string scope =
      fmt::format("{} {} {} {} {}", evaluator.original().source.fingerprint, target_key(target, prepared.model),
                  machine_key(evaluator.backend()), runs_on(Hardware::x86_vnni),
                  fmt::join(transformed(prepared.changes, &RewriteEvent::rule), ""));
  if (!split.evaluation.dataset) return scope;
  for (const auto& [name, input] : split.timing.dataset->read(split.timing.indices.at(0)).inputs)
    scope += to_string(input.shape());
  return scope;
}

/// Returns the precision that follows from the model or the options, where no rule names one.
std::optional<Precision> unnamed_precision(const Job& job, const QuantizeOptions& options, const Request& request) {
  Monitor& monitor = job.context.monitor();
  if (came_quantized(job.prepared))
    monitor.note(
        "the model is quantized already: it keeps its encodings where the target allows, and the verdict is against "
        "it");
  if (request.names_a_precision) return std::nullopt;
  if (const auto implied = implied_precision(job, options.encodings)) return implied;
  if (options.integer_io) return job.target.first_static();
  if (!options.verify && job.can_measure())
    monitor.note("choosing a precision takes measurements; give one to skip them");
  if (job.split.statistics && !job.can_measure() && job.target.hardware != Hardware::accelerator)
    monitor.note(
        fmt::format("with no samples to judge on, the statistics are not used; give --eval-data, or --precision {}",
                    to_string(job.target.first_static())));
  return std::nullopt;
}

/// A TFLite file already has kernels for its encodings, some of which a plan of ours would not choose.
bool keeps_its_plan(const Job& job, const QuantizeOptions& options) {
  const Plan& plan = job.prepared.imported;
  const auto is_unsigned = [&](const auto& use) { return plan[use.second].encoding.type == ElemType::uint8; };
  // Micro has no unsigned kernels.
  if (job.target.backend == micro_backend && std::ranges::any_of(plan.uses, is_unsigned)) return false;
  return job.original().source.is_tflite() && job.target.writes_tflite() && !options.encodings &&
         options.mapping == Mapping{} &&
         (!job.split.calibration.dataset || violations_of(job.original(), job.target).empty());
}

}  // namespace

QuantizeResult quantize(const Model& model, const CalibrationData& data, const QuantizeOptions& options,
                        const Context& context) {
  Monitor& monitor = context.monitor();
  const Model shaped = with_sample_shapes(model, options.target, data.data ? data.data : data.eval_data, context);
  const Request request(shaped, options, monitor);
  monitor.phase(0.08, 4);
  const Target& target = request.target;
  const Prepared prepared =
      prepare_model(shaped, target, request.rewrites, context, data.statistics, options.encodings);
  require_writable(prepared.model, target, context);
  const SplitOptions wanted = split_options(options, request, prepared);
  Evaluator evaluator(shaped, target, context, {.repeats = wanted.searches || wanted.refines});
  const Split split = split_samples(data, wanted, evaluator, monitor);
  infer_tasks(evaluator, options.tasks, split);
  Calibration calibration(prepared.model, target, split, options.refining, context, !request.names_a_precision);
  KeptTimes kept_times(timing_scope(prepared, target, split, evaluator), monitor);
  const Job job{target, prepared, split, calibration, evaluator, context, &kept_times};

  const std::optional<Precision> implied = unnamed_precision(job, options, request);
  const Mapping mapping = implied ? with_precision(request.mapping, *implied) : request.mapping;
  const bool searches = !request.names_a_precision && !implied;
  Choice choice{mapping};
  monitor.phase(0.8, searches ? 30 : wanted.refines ? 10 : 1);
  if (searches) {
    choice = choose_mix(job, for_searching(mapping, options.refining.effort));
  } else if (implied && keeps_its_plan(job, options)) {
    choice.candidate = lower_candidate(job, imported_candidate(job));
  } else {
    const PlanOptions planning = implied ? store_float_layers(job, mapping) : PlanOptions{};
    choice.candidate = lower_candidate(job, refine_candidate(job, mapping, planning));
  }

  // Timing decides this step, so a precision that is given gets it only on request.
  if (mapping.global_config().takes(Step::attention, searches ? options.refining.effort : Effort::low))
    try_fused_attention(job, choice.candidate);
  monitor.phase(1, 3);
  if (options.verify || searches) verify_candidate(job, choice.candidate, searches);

  QuantizeResult result = summarize(job, std::move(choice), target,
                                    {options.verify, searches || implied ? Chooser::floors : Chooser::user});
  if (searches && !is_quantized(global_precision(result.config)) && all_layers_are_float(result))
    result.warnings.emplace_back("no precision was both accurate and of use, so the result is in float");
  for (const std::string& warning : result.warnings) monitor.warn(warning);
  return result;
}

}  // namespace bitwright
