/// Ranking many sources of quantization noise by what each adds to the outputs, within a budget.
#pragma once

#include "bitwright/measure/cost_model.h"
#include "bitwright/measure/perturbation.h"

namespace bitwright {

struct NoiseOptions {
  /// Each output's noise over its signal counts this much. If all are 0, the share of rows that change class counts.
  std::vector<double> weights;
  /// The runs may take about this many multiplications.
  double budget = 0;
  /// The noisier half of the sources gets twice the batches, this many times over.
  int doublings = 3;
};

/// Returns the noise that each source alone gives the outputs of the float `model`. Successive halving spends the
/// budget on the sources that matter, so the time grows only as the model does.
std::vector<double> output_noises(const Model& model, const std::vector<Perturbations>& sources, const Samples& samples,
                                  const NoiseOptions& options, const MacCounts& macs, const Context& context);

}  // namespace bitwright
