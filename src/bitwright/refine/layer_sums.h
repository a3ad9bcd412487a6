/// The sums over the samples from which a matrix is fitted, when its input already carries the error of earlier layers.
#pragma once

#include <array>
#include <vector>

#include "bitwright/refine/products.h"

namespace bitwright {

/// It adds up AᵀB over batches of rows.
class CrossProducts {
 public:
  CrossProducts() = default;
  /// Of a symmetric one, only the upper triangle is whole.
  CrossProducts(std::int64_t rows, std::int64_t columns, bool is_symmetric = false)
      : rows_(rows), columns_(columns), is_symmetric_(is_symmetric), sums_(rows * columns) {}

  /// The sums do not depend on the number of workers.
  void add(MatrixView<const float> a, MatrixView<const float> b, const Products& products, int workers);
  /// Makes a symmetric one that of inputs which are multiplied by these factors.
  void scale(std::span<const float> factors);
  MatrixView<const float> view() const { return {sums_.data(), rows_, columns_}; }

 private:
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  bool is_symmetric_ = false;
  std::vector<float> sums_;
};

/// This is XᵀX of a layer's input. A deep input is cut into parts, and their correlation is ignored.
class Hessian {
 public:
  static constexpr std::int64_t deepest_part = 4096;

  explicit Hessian(std::int64_t depth);
  void add(MatrixView<const float> rows, const Products& products, int workers);

  /// Returns that of inputs which are multiplied by these factors.
  [[nodiscard]] Hessian scaled(std::span<const float> factors) const;

  std::int64_t rows() const { return rows_; }
  const std::vector<CrossProducts>& parts() const { return parts_; }

 private:
  std::int64_t rows_ = 0;
  std::vector<CrossProducts> parts_;
};

/// This is XᵀE, where X is a layer's input in the quantized model, and E what its output would lack with float weights.
struct InheritedError {
  /// Each half of the samples has its own sums. What the two agree on is no chance.
  std::array<CrossProducts, 2> halves;
  /// E is then what the input lacks, and is still to be multiplied by the weights.
  bool is_of_input = false;
};

}  // namespace bitwright
