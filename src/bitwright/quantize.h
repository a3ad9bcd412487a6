/// The main job.
#pragma once

#include <optional>

#include "bitwright/report/results.h"

namespace bitwright {

struct QuantizeOptions {
  /// These two override the mapping's global config. If no rule quantizes anything either, and the global rule is
  /// not set to float, the precision is chosen by measurement.
  std::optional<Precision> precision;
  std::optional<Calibrator> calibrator;
  Mapping mapping;
  Target target = load_target();
  /// Without it, a precision that is given is neither checked nor run, and all samples calibrate.
  bool verify = true;
};

/// Rewrites, calibrates, plans, lowers and verifies. Throws `Error` for bad input.
QuantizeResult quantize(const Model& model, const Evidence& evidence, const QuantizeOptions& options = {},
                        const Context& context = {});

}  // namespace bitwright
