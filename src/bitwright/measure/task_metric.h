/// The measures of how close a model's output is to the float model's.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "bitwright/core/metrics.h"
#include "bitwright/data/dataset.h"

namespace bitwright {

struct OutputPair {
  std::size_t position = 0;
  const Tensor& expected;
  const Tensor& actual;
  const Batch& batch;
  /// It is empty unless the output holds floats.
  std::optional<ErrorSums> error;
};

/// A metric counts these on one batch. The sums of several batches add up, element by element.
using Sums = std::vector<double>;

/// Reads the sums of "sqnr_db". No sums count as no signal.
inline ErrorSums as_errors(const Sums& sums) {
  return sums.empty() ? ErrorSums{} : ErrorSums{sums[0], sums[1], sums[2], sums[3]};
}

struct TaskMetric {
  std::string_view name;
  /// Returns no sums if the metric does not apply to this output.
  Sums (*measure)(const OutputPair& pair);
  /// Returns nothing if the samples did not allow a value.
  std::optional<double> (*value)(const Sums& total);
  /// If it is set, it estimates the value's standard error from how the batches differ.
  double (*standard_error)(std::span<const Sums> batches, const Sums& total) = nullptr;
};

/// The verdict has a value for each of these, on each output that it applies to.
std::span<const TaskMetric> task_metrics();

}  // namespace bitwright
