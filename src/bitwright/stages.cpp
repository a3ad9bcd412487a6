#include "bitwright/stages.h"

#include <algorithm>
#include <stdexcept>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/onnx/check.h"
#include "bitwright/rewrite/simplify.h"
#include "bitwright/search/recipes.h"

namespace bitwright {
namespace {

void require_same_ports(std::string_view kind, const std::vector<Port>& expected, const std::vector<Port>& actual) {
  const auto names = [](const std::vector<Port>& ports) {
    std::vector<std::string> all;
    std::ranges::transform(ports, back_inserter(all), &Port::name);
    return all;
  };
  if (names(expected) == names(actual)) return;
  fail("the float model has the {} {}, and the quantized one has {}; give a model and what was made of it", kind,
       quoted_list(names(expected)), quoted_list(names(actual)));
}

}  // namespace

Model simplify_model(const Model& model, const Context& context) {
  return as_new_model(simplify(model, context.runtime), "the simplified model");
}

PortablePlan plan_model(const Model& model, const Statistics* statistics, const QuantizeOptions& options,
                        const Context& context) {
  const auto [mapping, target, names_a_precision] = Request(model, options, context.monitor());
  const Mapping rules =
      names_a_precision ? mapping : with_precision(mapping, statistics ? Precision::w8a8 : Precision::w8);
  const Model simplified = simplify(model, context.runtime);
  return make_portable(make_plan(simplified, rules, target, statistics), simplified);
}

Model lower_model(const Model& model, const PortablePlan& plan, const Context& context) {
  const Model simplified = simplify(model, context.runtime);
  return as_new_model(lower(simplified, attach(plan, simplified)).model, "the quantized model");
}

Verdict verify_model(const Model& model, const Model& quantized, Dataset* data, const Context& context) {
  require_same_ports("inputs", model.inputs(), quantized.inputs());
  require_same_ports("outputs", model.outputs(), quantized.outputs());
  if (const auto complaint = checker_complaint(quantized); complaint && !checker_complaint(model))
    fail("{}: the ONNX checker refuses it ({}); quantize the model again", quantized.source.name, *complaint);
  const Session session = context.open(quantized, {.as_saved = true});
  Verdict verdict = unmeasured_verdict(model, quantized, context);
  if (quantized.source.bytes > 0) verdict.bytes = quantized.source.bytes;
  verdict.loaded = true;
  if (data) {
    Evaluator evaluator(model, context);
    const Samples samples = Samples::all_of(*data);
    try {
      verdict.quality = evaluator.measure(session, samples, "verifying");
    } catch (const std::logic_error& failure) {
      // Here the quantized model is the caller's, so its failure is no fault of ours.
      fail("{}; give a model and what was made of it", failure.what());
    }
    verdict.speed = evaluator.time(session, samples);
  }
  for (const std::string& warning : verdict.warnings()) context.monitor().warn(warning);
  return verdict;
}

}  // namespace bitwright
