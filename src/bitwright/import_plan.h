/// Taking a quantized model apart, whoever made it.
#pragma once

#include "bitwright/plan/encodings.h"
#include "bitwright/report/results.h"

namespace bitwright {

/// Returns a float model whose weights are what the codes stood for, and a plan from which `lower_model` makes the same
/// quantized model. Throws `Error` if the model is not quantized.
ImportResult import_plan(const Model& quantized, Monitor& monitor = silent());

}  // namespace bitwright
