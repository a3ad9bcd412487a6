/// Finding where the error of a quantized model comes from.
#pragma once

#include "bitwright/measure/split.h"
#include "bitwright/options.h"
#include "bitwright/report/numeric.h"

namespace bitwright {

struct CompareOptions {
  MatchOptions matching;
  WeightExtractors extractors;
  LogOptions logging;
  /// Remedies are tried for it. If it is not this machine, the models are simulated.
  Target target = load_target();
  /// Names the causes of the worst errors, and tries remedies. A must be in float for that.
  bool diagnose = true;
  /// Times each type of kernel.
  bool profile = false;
  TaskChoices tasks;
};

/// Compares each layer of `b` with its counterpart in `a`: the weights and, with `data`, the activations. Throws
/// `Error`, naming the first difference, if the models are not two forms of one.
CompareResult compare(const Model& a, const Model& b, Dataset* data = nullptr, const CompareOptions& options = {},
                      const Context& context = {});

/// Compares a model with what `quantize` made of it with these arguments, on up to 64 batches. Remedies start from its
/// rules. A stream is not read.
CompareResult explain(const Model& model, const QuantizeResult& result, const CalibrationData& given,
                      const QuantizeOptions& options, const Context& context = {});

/// Runs all the stages of `Shadows`. It scores on `eval_data`, or else on `data`. A stream is not read.
ShadowResult shadow(const Model& model, const CalibrationData& given, const ShadowOptions& options,
                    const Context& context = {});

}  // namespace bitwright
