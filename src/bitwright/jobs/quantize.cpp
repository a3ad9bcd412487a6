#include "bitwright/quantize.h"

#include "bitwright/core/error.h"
#include "bitwright/jobs/summarize.h"
#include "bitwright/search/default_choice.h"

namespace bitwright {
namespace {

SplitOptions split_options(const QuantizeOptions& options, const Request& request, const Prepared& prepared) {
  // Weights that were rounded once, or whose encodings are given, are kept as they are.
  const bool keeps_weights = !prepared.imported.kernels.empty() || options.encodings;
  return {.measures = options.verify || !request.names_a_precision,
          .refines = !keeps_weights && asks_for_steps({&request.mapping, 1}, options.refining.effort)};
}

/// Returns the precision that follows from the model or the options, where no rule names one.
std::optional<Precision> unnamed_precision(const Job& job, const QuantizeOptions& options, const Request& request) {
  Monitor& monitor = job.context.monitor();
  if (!job.prepared.imported.kernels.empty())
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

}  // namespace

QuantizeResult quantize(const Model& model, const CalibrationData& data, const QuantizeOptions& options,
                        const Context& context) {
  const Request request(model, options, context.monitor());
  const Target& target = request.target;
  const Prepared prepared = prepare_model(model, target, request.rewrites, context, data.statistics, options.encodings);
  const Split split = split_samples(data, split_options(options, request, prepared), context.monitor());
  Calibration calibration(prepared.model, target, split, options.refining, context, !request.names_a_precision);
  Evaluator evaluator(model, target, context, !request.names_a_precision || split.fitting.dataset);
  const Job job{target, prepared, split, calibration, evaluator, context};

  const std::optional<Precision> implied = unnamed_precision(job, options, request);
  const Mapping mapping = implied ? with_precision(request.mapping, *implied) : request.mapping;
  const bool searches = !request.names_a_precision && !implied;
  Choice choice{mapping};
  if (searches) {
    choice = choose_mix(job, for_searching(mapping, options.refining.effort));
  } else {
    const PlanOptions planning = implied ? store_float_layers(job, mapping) : PlanOptions{};
    choice.candidate = lower_candidate(job, refine_candidate(job, mapping, planning));
  }

  // Timing decides this step, so a precision that is given gets it only on request.
  if (mapping.global_config().takes(Step::attention, searches ? options.refining.effort : Effort::low))
    try_fused_attention(job, choice.candidate);
  if (options.verify || searches) verify_candidate(job, choice.candidate);

  QuantizeResult result = summarize(job, std::move(choice), target, {.verifies = options.verify});
  if (searches && !is_quantized(global_precision(result.config)) && all_layers_are_float(result))
    result.warnings.emplace_back("no precision was both accurate and of use, so the result is in float");
  for (const std::string& warning : result.warnings) context.monitor().warn(warning);
  return result;
}

}  // namespace bitwright
