/// Ranking many sources of quantization noise by what each adds to the outputs, within a budget.
#pragma once

#include "bitwright/measure/cost_model.h"
#include "bitwright/measure/perturbation.h"
#include "bitwright/measure/tasks.h"

namespace bitwright {

struct NoiseOptions {
  /// For each task, its noise over its signal counts this much. If none counts, the share of changed decisions does.
  std::vector<double> weights;
  /// The runs may take about this many multiplications.
  double budget = 0;
  /// The noisier half of the sources gets twice the batches, this many times over.
  int doublings = 3;
  /// The losses of other metrics count this much, by the position of the task and the name of the metric.
  std::map<std::pair<std::size_t, std::string>, double> losses;
};

/// Returns the noise that each source alone gives the outputs of the float `model`. Successive halving spends the
/// budget on the sources that matter, so the time grows only as the model does.
std::vector<double> output_noises(const Model& model, const Tasks& tasks, const std::vector<Perturbations>& sources,
                                  const Samples& samples, const NoiseOptions& options, const MacCounts& macs,
                                  const Context& context);

}  // namespace bitwright
