/// Any layer as plain matrix products: for each group, rows of `depth` inputs times `depth` by `width` weights.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bitwright/graph/operators.h"
#include "bitwright/plan/encoding.h"

namespace bitwright {

/// A Conv's row is a patch of its input, channel by channel. A ConvTranspose's is one position, and it has a column for
/// each output channel and tap.
struct LayerMatrix {
  std::int64_t groups = 1;
  std::int64_t depth = 0;
  std::int64_t width = 0;
  /// How many rows share an input channel, and how many columns an output channel.
  std::int64_t rows_per_channel = 1;
  std::int64_t columns_per_channel = 1;
  /// Whether each column's weights are adjacent in memory.
  bool by_columns = false;

  /// Nothing for a stack of matrices.
  static std::optional<LayerMatrix> of(const Layer& layer);

  std::int64_t input_channels() const { return groups * depth / rows_per_channel; }
  std::int64_t input_channel(std::int64_t group, std::int64_t row) const {
    return (group * depth + row) / rows_per_channel;
  }
  std::int64_t output_channel(std::int64_t group, std::int64_t column) const {
    return (group * width + column) / columns_per_channel;
  }
  /// In the weights as they are stored.
  std::int64_t index(std::int64_t group, std::int64_t row, std::int64_t column) const {
    return by_columns ? (group * width + column) * depth + row : (group * depth + row) * width + column;
  }
  /// The row whose product an integer kernel adds to this one's in 16 bits, if there is one.
  std::optional<std::int64_t> partner(std::int64_t row) const;

  /// Between the stored order and [groups, depth, width].
  Tensor arranged(const Tensor& stored) const;
  Tensor stored(const Tensor& arranged, const Shape& shape) const;

  /// For each column of a group, the position of its first scale. A row's is `block_of(row)` further on.
  std::vector<std::size_t> first_scales(const Encoding& encoding, std::int64_t group) const;
  static std::size_t block_of(const Encoding& encoding, std::int64_t row) {
    return encoding.block == 0 ? 0 : row / encoding.block;
  }
};

/// Appends at most `most` of the rows that the node multiplies when it reads `input`, spread from `phase` in [0, 1).
/// Each holds all groups.
void append_rows(std::vector<float>& rows, const Node& node, const Layer& layer, const Tensor& input, std::int64_t most,
                 double phase);

}  // namespace bitwright
