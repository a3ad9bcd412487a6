/// A close look at every layer on a few batches, to find those that hurt the output, and why.
#pragma once

#include <vector>

#include "bitwright/compare/layers.h"
#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/measure/activation_cache.h"
#include "bitwright/measure/quality.h"

namespace bitwright {

struct Survey {
  std::vector<Distribution> distributions;
  /// This is each layer's local noise over its signal, with each channel counting the same. An outlier channel hides
  /// from the SQNR what it does to the others.
  std::vector<double> channel_noise;
  /// It holds what each of B's layers adds to the result of A's, call by call. A key is a pair and a batch's position.
  std::unique_ptr<ActivationCache> local_errors = std::make_unique<ActivationCache>();
};

Survey survey(const SideBySide& models, const Samples& samples, const Context& context);

/// Adds the local error of each suspicious layer, alone, to a run of A, which must be in float. Returns the few that
/// spoil its outputs most, without their causes.
std::vector<Finding> find_culprits(const SideBySide& models, const Tasks& tasks,
                                   const std::vector<LayerComparison>& layers, const Survey& surveyed,
                                   const Samples& samples, const Context& context);

/// Fills in the worst samples. `batches` has one entry for each of `samples`.
void find_worst_samples(Diagnosis& diagnosis, const Quality& quality, const Samples& samples);

/// Goes from A's layer to B's in four steps: its weights, the rounding of its inputs, that of its output, and the
/// runtime's fused kernel. The step that changes the output most gives the cause.
void name_causes(std::vector<Finding>& findings, const SideBySide& models, const std::vector<LayerComparison>& layers,
                 const Samples& samples, const Context& context);

}  // namespace bitwright
