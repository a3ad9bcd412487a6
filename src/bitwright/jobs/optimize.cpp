#include "bitwright/optimize.h"

#include <fmt/format.h>

#include "bitwright/core/error.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/measure/evaluator.h"
#include "bitwright/onnx/check.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/onnx/upgrade.h"
#include "bitwright/quant/import.h"
#include "bitwright/rewrite/driver.h"
#include "bitwright/stages/deployment.h"

namespace bitwright {
namespace {

void log_run(Model& model, const std::string& entry) {
  const std::string log = metadata(model, rewrite_log_key).value_or("");
  if (log != entry && !log.ends_with("; " + entry))
    set_metadata(model, rewrite_log_key, log.empty() ? entry : log + "; " + entry);
}

/// A broken model is a fault of ours, unless rewrites of the user's have run.
void require_valid_rewriting(const Model& rewritten, const Model& original, const RewriteOptions& rewrites) {
  if (rewrites.custom.empty()) return require_valid(rewritten, original);
  if (const auto complaint = checker_complaint(rewritten); complaint && !checker_complaint(original))
    fail("the ONNX checker refuses the result: {}; check your own rewrites, with --stop-after", *complaint);
}

std::optional<std::string> inexactness_warning(const std::optional<Verdict>& verdict) {
  constexpr double least_exact_db = 80;
  const auto sqnr_db = verdict && verdict->quality ? verdict->quality->sqnr_db : std::nullopt;
  if (!sqnr_db || *sqnr_db >= least_exact_db) return std::nullopt;
  return fmt::format(
      "the result's SQNR is only {:.1f} dB; find the rewrite at fault with --stop-after, and turn it off "
      "with --disable",
      *sqnr_db);
}

}  // namespace

OptimizeResult optimize(const Model& model, const OptimizeOptions& options, Dataset* data, const Context& context) {
  const Model shaped = with_sample_shapes(model, options.target, data, context);
  const RewriteOptions rewrites = with_integer_io(options.rewrites, options.integer_io);
  const std::vector<Pass> passes = enabled_passes(options.target.rewrites, rewrites);
  Model rewritten = shaped;
  if (const auto opset = opset_for(shaped, options.target, rewrites)) upgrade_opset(rewritten, *opset);
  Plan plan = import_quantization(rewritten);
  const bool was_quantized = !plan.kernels.empty();
  if (!was_quantized && (options.format || options.integer_io))
    fail("{} is not quantized, so {} has nothing to act on; use 'bitwright quantize'", shaped.source.name,
         options.format ? "--format" : "--integer-io");
  plan.notation.format = options.format.value_or(plan.notation.format);

  OptimizeResult result{.model = Model(), .target = options.target.name};
  result.log = rewrite(rewritten, plan, passes, options.target, context.runtime,
                       {.approximate = rewrites.approximate, .stop_after = options.stop_after});
  tell_of(result.log.changes, context.monitor());
  result.warnings = port_warnings(result.log, plan, options.target);
  if (was_quantized) rewritten = lower(rewritten, plan).model;
  const std::string stop = result.log.stopped ? fmt::format(" (stopped after {})", result.log.changes.size()) : "";
  log_run(rewritten, identity_of_run(options.target.rewrites, rewrites) + stop);
  result.model = as_new_model(std::move(rewritten), "the optimized model");
  require_valid_rewriting(result.model, shaped, rewrites);
  require_writable(result.model, options.target, context);
  result.nodes_before = shaped.nodes().size();
  result.nodes = result.model.nodes().size();
  context.monitor().phase(1, 4);
  Evaluator evaluator(shaped, options.target, context);
  if (data) result.verdict = measure_against(evaluator, result.model, data, options.tasks);
  if (auto warning = was_quantized ? std::nullopt : inexactness_warning(result.verdict))
    result.warnings.push_back(*std::move(warning));
  if (auto warning = shape_warning(shaped, options.target)) result.warnings.push_back(*std::move(warning));
  for (const std::string& warning : result.warnings) context.monitor().warn(warning);
  return result;
}

RewriteList list_rewrites(const Target& target, const RewriteOptions& options) {
  return {target.name, schedule(target.rewrites, options)};
}

}  // namespace bitwright
