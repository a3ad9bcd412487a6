/// Where the elements of an ONNX value lie in a TFLite tensor.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/core/tensor.h"

namespace bitwright::litert {

/// A Transpose or a Reshape changes only the layout. So nothing moves until a kernel needs another order, and most
/// moves cancel before that.
class Layout {
 public:
  /// An axis is made of such factors, the outermost first. One of extent 1 has none.
  struct Factor {
    std::int64_t size;
    std::int64_t stride;
  };
  using Factors = std::vector<Factor>;

  /// The tensor holds the axes of `shape` in `order`, which may leave out those of extent 1.
  Layout(const Shape& shape, const Ints& order);

  Shape shape() const;
  [[nodiscard]] Layout transposed(const Ints& permutation) const;
  /// Returns nothing if the elements must move first.
  std::optional<Layout> reshaped(const Shape& shape) const;
  /// Returns the factors of those axes, with neighbours joined. There is at most one if the tensor has that order.
  Factors factors(const Ints& order) const;
  /// Returns the order of axes that comes closest to that of the tensor, whose shape is `stored`.
  Ints order(const Shape& stored) const;
  /// Puts the positions along one axis in the order in which they are stored, and returns where each came from.
  Ints sort_axis(std::int64_t axis);

 private:
  Layout() = default;

  std::vector<Factors> axes_;
};

Ints plain_order(std::size_t rank);
inline Ints channels_last() { return {0, 2, 3, 1}; }
/// Returns the entries of `list` in that order.
Ints permuted(const Ints& list, const Ints& order);

}  // namespace bitwright::litert
