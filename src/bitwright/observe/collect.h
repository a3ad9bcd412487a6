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
  /// After this many batches, which must come in no order, it may stop once the ranges have settled. From then on it
  /// runs only the batches whose inputs are unlike those before.
  std::optional<std::size_t> least_batches;
};

/// Observes a simplified model. Memory does not grow with the number of samples.
Statistics collect_statistics(const Model& model, const BatchStream& batches, const CollectOptions& options,
                              const Context& context);

/// The same, but each batch counts towards the one of `count` results that `fold_of` gives for its position.
std::vector<Statistics> collect_folds(const Model& model, const BatchStream& batches, std::size_t count,
                                      const std::function<std::size_t(std::size_t)>& fold_of,
                                      const CollectOptions& options, const Context& context);

}  // namespace bitwright
