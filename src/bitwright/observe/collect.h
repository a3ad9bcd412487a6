/// Calibration: one streaming pass of samples through a tapped model.
#pragma once

#include "bitwright/data/dataset.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

struct CollectOptions {
  bool histograms = true;
  /// Makes the batches run one at a time, in order.
  bool moving_average = false;
};

/// Observes a simplified model. Memory does not grow with the number of samples.
Statistics collect_statistics(const Model& model, const BatchStream& batches, const CollectOptions& options,
                              const Context& context);

}  // namespace bitwright
