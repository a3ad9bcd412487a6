/// The main job.
#pragma once

#include "bitwright/measure/split.h"
#include "bitwright/options.h"
#include "bitwright/report/results.h"

namespace bitwright {

/// Rewrites, calibrates, plans, lowers and verifies. Throws `Error` for bad input.
QuantizeResult quantize(const Model& model, const CalibrationData& data, const QuantizeOptions& options = {},
                        const Context& context = {});

}  // namespace bitwright
