/// Matrix products, on the runtime's tuned kernels.
#pragma once

#include <cstdint>
#include <span>

#include "bitwright/runtime/context.h"

namespace bitwright {

/// It views part of a row-major matrix that is kept elsewhere.
template <class Element>
struct MatrixView {
  Element* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t stride = columns;

  std::span<Element> row(std::int64_t index) const {
    return {data + index * stride, static_cast<std::size_t>(columns)};
  }
  Element& operator()(std::int64_t index, std::int64_t column) const { return data[index * stride + column]; }
  MatrixView part(std::int64_t first_row, std::int64_t first_column, std::int64_t height, std::int64_t width) const {
    return {data + first_row * stride + first_column, height, width, stride};
  }
  MatrixView<const Element> view() const { return {data, rows, columns, stride}; }
};

/// Each call runs on one thread, and calls may overlap.
class Products {
 public:
  explicit Products(const Context& context);

  /// These add factor · a · b, or factor · aᵀ · b, to the sums.
  void add(MatrixView<float> sums, float factor, MatrixView<const float> a, MatrixView<const float> b) const;
  void add_transposed(MatrixView<float> sums, float factor, MatrixView<const float> a, MatrixView<const float> b) const;

 private:
  Session plain_;
  Session transposing_;
};

}  // namespace bitwright
