#include "bitwright/stages.h"

#include <algorithm>

#include "bitwright/compare/match.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/onnx/check.h"
#include "bitwright/quant/integer_ports.h"
#include "bitwright/search/default_choice.h"

namespace bitwright {
namespace {

void require_same_ports(std::string_view kind, const std::vector<Port>& expected, const std::vector<Port>& actual) {
  const auto wanted = transformed(expected, &Port::name);
  const auto given = transformed(actual, &Port::name);
  if (wanted == given) return;
  fail("the float model has the {} {}, and the quantized one has {}; give a model and what was made of it", kind,
       quoted_list(wanted), quoted_list(given));
}

}  // namespace

Model simplify_model(const Model& model, const Context& context) {
  const Prepared prepared = prepare(model, Preparation{}, context.runtime);
  return as_new_model(
      prepared.imported.kernels.empty() ? prepared.model : lower(prepared.model, prepared.imported).model,
      "the simplified model");
}

PortablePlan plan_model(const Model& model, const Statistics* statistics, const QuantizeOptions& options,
                        const Context& context) {
  const Request request(model, options, context.monitor());
  const Prepared prepared =
      prepare_model(model, request.target, request.rewrites, context, statistics, options.encodings);
  const Split split{statistics};
  Calibration calibration(prepared.model, request.target, split, options.refining, context);
  Evaluator evaluator(model, request.target, context);
  const Job job{request.target, prepared, split, calibration, evaluator, context};

  const Precision precision = implied_precision(job, {}).value_or(usual_precision(job));
  const Candidate candidate =
      request.names_a_precision
          ? plan_candidate(job, request.mapping)
          : plan_candidate(job, with_precision(request.mapping, precision), store_float_layers(job, {}, false));
  for (const std::string& warning : port_warnings(candidate.log, candidate.plan, request.target))
    context.monitor().warn(warning);
  return portable_plan(job, candidate);
}

Model lower_model(const Model& model, const PortablePlan& plan, const Context& context) {
  const Model prepared = prepare(model, plan.preparation, context.runtime).model;
  Model lowered = lower(prepared, attach(plan, prepared)).model;
  publish_rescaling(lowered, plan.preparation);
  return as_new_model(std::move(lowered), "the quantized model");
}

Verdict verify_model(const Model& model, const Model& quantized, Dataset* data, const Context& context,
                     const Target& target, const TaskChoices& tasks) {
  if (!quantized.source.is_tflite()) {
    require_same_ports("inputs", model.inputs(), quantized.inputs());
    require_same_ports("outputs", model.outputs(), quantized.outputs());
  }
  if (const auto complaint = checker_complaint(quantized); complaint && !checker_complaint(model))
    fail("{}: the ONNX checker refuses it ({}); quantize the model again", quantized.source.name, *complaint);
  try {
    context.monitor().phase(1, 4);
    Evaluator evaluator(model, target, context);
    const Model& original = model;
    Verdict verdict = measure_against(
        evaluator,
        quantized.source.is_tflite() ? with_inputs_of(model, with_float_ports(quantized, original), context.monitor())
                                     : quantized,
        data, tasks);
    if (quantized.source.bytes > 0) verdict.bytes = quantized.source.bytes;
    for (const std::string& warning : verdict.warnings()) context.monitor().warn(warning);
    return verdict;
  } catch (const Refused& failure) {
    // Here the quantized model is the caller's, so its failure is no fault of ours.
    fail("{}; give a model and what was made of it", failure.what());
  }
}

}  // namespace bitwright
