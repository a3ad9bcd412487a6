#include "bitwright/refine/layer_sums.h"

#include <algorithm>

#include "bitwright/data/dataset.h"

namespace bitwright {

void CrossProducts::add(MatrixView<const float> a, MatrixView<const float> b, const Products& products, int workers) {
  constexpr std::int64_t most_band = 288;
  const std::int64_t bands = (rows_ + most_band - 1) / most_band * (is_symmetric_ ? 2 : 1);
  const MatrixView<float> sums{sums_.data(), rows_, columns_};
  for_each_task(bands, workers, "summing", silent(), [&](std::size_t band) {
    const std::int64_t top = rows_ * static_cast<std::int64_t>(band) / bands;
    const std::int64_t height = rows_ * static_cast<std::int64_t>(band + 1) / bands - top;
    const std::int64_t left = is_symmetric_ ? top : 0;
    products.add_transposed(sums.part(top, left, height, columns_ - left), 1, a.part(0, top, a.rows, height),
                            b.part(0, left, b.rows, columns_ - left));
  });
}

void CrossProducts::scale(std::span<const float> factors) {
  for (std::int64_t row = 0; row < rows_; ++row) {
    for (std::int64_t column = row; column < columns_; ++column)
      sums_[row * columns_ + column] *= factors[row] * factors[column];
  }
}

Hessian Hessian::scaled(std::span<const float> factors) const {
  Hessian other = *this;
  for (std::size_t i = 0; i < parts_.size(); ++i) other.parts_[i].scale(factors.subspan(i * deepest_part));
  return other;
}

Hessian::Hessian(std::int64_t depth) {
  for (std::int64_t first = 0; first < depth; first += deepest_part) {
    const std::int64_t size = std::min(deepest_part, depth - first);
    parts_.emplace_back(size, size, true);
  }
}

void Hessian::add(MatrixView<const float> rows, const Products& products, int workers) {
  for (std::int64_t first = 0; CrossProducts& part : parts_) {
    const MatrixView<const float> own = rows.part(0, first, rows.rows, part.view().rows);
    part.add(own, own, products, workers);
    first += deepest_part;
  }
  rows_ += rows.rows;
}

}  // namespace bitwright
