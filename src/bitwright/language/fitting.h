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

  BlockFitting fitting_for(const Config& config) const {
    return {BlockFormat::of(config), config.takes(Step::clipping, options.effort),
            config.takes(Step::rounding, options.effort)};
  }
  /// A language model gains so much that it has this step at normal effort too.
  bool propagates(const Config& config) const {
    return config.takes(Step::propagation, options.effort == Effort::low ? Effort::low : Effort::high);
  }
  /// Activations may take this much memory, and the rest go to disk.
  std::uint64_t cache_budget() const { return options.memory_budget / 2; }
};

/// Returns the rows that are `depth` wide at one position of these frontiers, in float32.
Tensor rows_at(const Activations& activations, std::size_t first, std::size_t count, std::size_t position,
               std::int64_t depth);
/// Returns the Hessian of the stage's input.
Hessian hessian_at(const FittingJob& job, const ModelStage& stage, const Activations& activations);

/// Runs the float model, and calls `visit` before each stage that has products.
void walk_float_model(const FittingJob& job, std::span<const Sequence> sequences, std::string_view title,
                      const std::function<void(const ModelStage&, const Activations&)>& visit);

/// A matrix that is a table too must be fitted before the first stage, so it needs its Hessian early. The key is its
/// position.
using TiedHessians = std::map<std::size_t, Hessian>;
TiedHessians observe_tied_matrices(const FittingJob& job, std::span<const Sequence> sequences);

/// Fits one matrix as the config's steps say, or rounds it to the nearest if there is no Hessian of use.
FittedBlocks fit_matrix(const FittingJob& job, const Matrix& matrix, const Config& config, const Hessian* hessian,
                        const InheritedError* inherited = nullptr);

/// Runs the float model and the quantized one side by side. Each matrix is fitted on the quantized one's inputs, so
/// that its outputs come closest to the float one's.
FittedMatrices fit_matrices(const FittingJob& job, const Formats& formats, const TiedHessians& observed,
                            std::span<const Sequence> sequences);

}  // namespace bitwright
