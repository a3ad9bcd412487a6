/// The running sums of one layer's input rows.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "bitwright/quant/layer_matrix.h"
#include "bitwright/refine/input_statistics.h"

namespace bitwright {

/// A damped Hessian is UᵀDU, where U is an upper triangle with ones on its diagonal.
struct FactoredHessian {
  /// Each place has this input. Places are rounded from the last to the first.
  Ints order;
  std::vector<float> couplings;
  /// This is D, by place.
  std::vector<float> innovations;
};

/// `sums` has the upper triangle of XᵀX over that many rows. Inputs are ordered by rising energy, but each `run` of
/// neighbours stays together. Returns nothing if the sums overflow.
std::optional<FactoredHessian> factorize_hessian(MatrixView<const float> sums, std::int64_t rows, std::int64_t run,
                                                 const Products& products);

/// Returns what is owed to each weight before any is rounded, so that the layer repairs an error E of its output. Each
/// of the `halves` is XᵀE over one half of the samples, with its rows by place, and `share` of it counts.
std::vector<float> repairs_for(std::array<std::vector<float>, 2> halves, MatrixView<const float> couplings,
                               std::span<const float> innovations, float share, const Products& products);

class HessianAccumulator {
 public:
  HessianAccumulator(const LayerMatrix& matrix, std::int64_t largest_block);

  std::int64_t block() const { return block_; }
  /// Returns what the sums take once rows are added.
  std::uint64_t bytes() const { return sizeof(float) * length_ * (block_ + chunk()); }

  void add(std::span<const float> rows, const Products& products);
  /// Returns nothing if there were no rows, only zeros, or sums that overflow.
  std::optional<InputStatistics> finish(const Products& products) &&;

 private:
  /// A smaller block is summed in a plain loop, which is quicker than a call of the runtime.
  static constexpr std::int64_t least_multiplied_block = 28;

  /// Rows are multiplied this many at a time, however they arrive, so that the sums are always the same.
  std::int64_t chunk() const { return block_ < least_multiplied_block ? 16 : 128; }
  void multiply_pending(std::int64_t first, std::int64_t count, const Products& products);

  struct Sums {
    /// This is its place in a row of all groups.
    std::int64_t start;
    std::int64_t size;
    /// Only the upper triangle is whole.
    std::vector<float> products;
  };

  std::int64_t depth_;
  std::int64_t length_;
  std::int64_t block_;
  std::int64_t count_ = 0;
  std::vector<Sums> blocks_;
  std::vector<float> totals_;
  std::vector<float> pending_;
};

}  // namespace bitwright
