/// Fitting the matrices of a language model, one stage after another.
#pragma once

#include "bitwright/language/stages.h"
#include "bitwright/refine/block_gptq.h"

namespace bitwright {

/// The passes over a model share this.
struct FittingJob {
  const StagedModel& model;
  const std::vector<Matrix>& matrices;
  const Products& products;
  RefineOptions options;
  const Context& context;

  /// Activations may take this much memory, and the rest go to disk.
  std::uint64_t cache_budget() const { return options.memory_budget / 2; }
};

/// Returns the rows that are `depth` wide at one position of these frontiers, in float32.
Tensor rows_at(const Activations& activations, std::size_t first, std::size_t count, std::size_t position,
               std::int64_t depth);
/// Returns the Hessian of the stage's input.
Hessian hessian_at(const FittingJob& job, const ModelStage& stage, const Activations& activations);

/// This is what one pass of the float model shows.
struct FloatInputs {
  /// A matrix that is a table too must be fitted before the first stage, so it needs this early. The key is its
  /// position.
  std::map<std::size_t, Hessian> of_tied;
  /// For each matrix, this has the mean square of each input channel.
  std::map<std::size_t, std::vector<float>> energies;
};
FloatInputs observe_float_inputs(const FittingJob& job, std::span<const Sequence> sequences);

/// Fits one matrix as the config's steps say, or rounds it to the nearest if there is no Hessian of use.
FittedBlocks fit_matrix(const FittingJob& job, const Matrix& matrix, const Config& config, const Hessian* hessian,
                        const InheritedError* inherited = nullptr);

/// Runs the float model and the quantized one side by side. Each matrix is fitted on the quantized one's inputs, so
/// that its outputs come closest to the float one's.
FittedMatrices fit_matrices(const FittingJob& job, const Formats& formats, const FloatInputs& observed,
                            std::span<const Sequence> sequences);

}  // namespace bitwright
