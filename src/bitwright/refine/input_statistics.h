/// What the inputs of layers are like: their means, and XᵀX as the factor that compensated rounding needs.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "bitwright/core/convert.h"
#include "bitwright/data/dataset.h"
#include "bitwright/plan/encoding.h"
#include "bitwright/quant/layer_matrix.h"
#include "bitwright/refine/products.h"

namespace bitwright {

struct InputStatistics {
  /// A block holds some neighbouring rows of one group. Correlation between two blocks is ignored.
  struct Block {
    std::int64_t group = 0;
    /// Its rows are ordered by rising energy. They are rounded from the last to the first.
    Ints rows;
    /// This upper triangle says how much of the error at place j of `rows` is made up for at place i < j.
    Tensor couplings;
  };

  std::vector<Block> blocks;
  /// Each row of each group has its input's mean, its mean square, and the part that earlier places cannot predict.
  std::vector<float> means;
  std::vector<float> energies;
  std::vector<float> innovations;
  /// Each input channel has one.
  std::vector<Range> ranges;
  /// They are of this many rows of each of these batches.
  std::int64_t rows_per_batch = 0;
  Samples samples;
};

/// Returns the `phase` of the rows that are taken from the batch at this position.
double phase_of_batch(std::size_t position);

struct ObservedLayer {
  Layer layer;
  LayerMatrix matrix;
  const InputStatistics& statistics;
  /// Each input channel has been multiplied by its gain since. It is empty if none has.
  std::span<const float> gains;

  float gain(std::int64_t group, std::int64_t row) const {
    return gains.empty() ? 1 : gains[matrix.input_channel(group, row)];
  }
  /// Returns its weights in float32, as [groups, depth, width].
  Tensor arranged_weights() const { return matrix.arranged(convert(layer.weights, ElemType::float32)); }
};

struct HessianOptions {
  std::size_t most_batches = 0;
  std::int64_t largest_block = 0;
  std::int64_t least_rows = 0;
  /// The sums of as many layers as fit are gathered in one pass. Results that are large, or took several passes, go to
  /// disk.
  std::uint64_t memory_budget = 0;
};

using InputStatisticsByLayer = std::map<NodeId, std::shared_ptr<const InputStatistics>>;

/// Matrix products that read one value share theirs. A layer whose input was never seen, finite and not all zeros, has
/// none. The result does not depend on the number of threads or on the budget.
InputStatisticsByLayer gather_input_statistics(const Model& model, const std::vector<NodeId>& layers,
                                               const Samples& samples, const HessianOptions& options,
                                               const Products& products, const Context& context);

}  // namespace bitwright
