#include "bitwright/quantize.h"

#include <algorithm>

#include "bitwright/conclusion.h"

namespace bitwright {
namespace {

Candidate build_and_verify(Workbench& workbench, const Mapping& mapping, bool verifies) {
  Candidate candidate =
      workbench.has_float_layers() ? with_float_layers_stored(workbench, mapping) : workbench.refine(mapping);
  if (verifies && workbench.can_measure()) {
    workbench.measure_quality(candidate);
    workbench.measure_speed(candidate);
  }
  return candidate;
}

/// The precision that follows from the input, so that none has to be chosen.
std::optional<Precision> implied_precision(Workbench& workbench, const QuantizeOptions& options, const Target& target) {
  if (const auto imported = workbench.keep_imported_layers()) return imported;
  if (!options.encodings) return options.integer_io ? std::optional(target.first_static()) : std::nullopt;
  const auto is_wide = [](const auto& entry) { return bit_width(entry.second.type) == 16; };
  return target.offers(Precision::w8a16) && std::ranges::any_of(options.encodings->tensors, is_wide)
             ? Precision::w8a16
             : target.first_static();
}

void note_limits_of_choosing(const Workbench& workbench, const Evidence& evidence, const QuantizeOptions& options,
                             const Target& target) {
  Monitor& monitor = workbench.context().monitor();
  if (!options.verify && workbench.can_measure())
    monitor.note("choosing a precision takes measurements; give one to skip them");
  if (evidence.statistics && !workbench.can_measure() && target.hardware != Hardware::accelerator)
    monitor.note("with no samples to judge on, the statistics are not used; give --eval-data, or --precision w8a8");
}

}  // namespace

QuantizeResult quantize(const Model& model, const Evidence& evidence, const QuantizeOptions& options,
                        const Context& context) {
  Request request(model, options, context.monitor());
  const Target& target = request.target;
  Evidence all = evidence;
  if (options.encodings) all.encodings = &*options.encodings;
  using enum Workbench::Measures;
  Workbench workbench(model, target, request.rewrites, all,
                      !request.names_a_precision ? several
                      : options.verify           ? one
                                                 : none,
                      context, refining_for({request.mapping}, options.refining, !request.names_a_precision));
  if (!workbench.prepared().imported.kernels.empty())
    context.monitor().note(
        "the model is quantized already: it keeps its encodings where the target allows, and the verdict is against "
        "it");
  const auto implied = request.names_a_precision ? std::nullopt : implied_precision(workbench, options, target);
  if (implied) request.mapping = with_precision(request.mapping, *implied);
  const Mapping& mapping = request.mapping;
  const bool chooses = !request.names_a_precision && !implied;
  if (chooses) note_limits_of_choosing(workbench, evidence, options, target);

  Choice choice = chooses ? choose_mix(workbench, for_searching(mapping, options.refining.effort))
                          : Choice{mapping, build_and_verify(workbench, mapping, options.verify)};
  // Timing decides it, so a precision that is given gets it only on request.
  if (mapping.global().value_or(Config{}).takes(Step::attention, chooses ? options.refining.effort : Effort::low))
    workbench.try_fused_attention(choice.candidate);
  QuantizeResult result = conclude(workbench, std::move(choice), target, options.verify);
  if (chooses && result.precision == Precision::float32 && all_layers_are_float(result))
    result.warnings.emplace_back("no precision was both accurate and of use, so the result is in float");
  for (const std::string& warning : result.warnings) context.monitor().warn(warning);
  return result;
}

}  // namespace bitwright
