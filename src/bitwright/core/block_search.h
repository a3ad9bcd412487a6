/// The vector kernel that searches the scale and the zero point of a block of weights, with GPTQ inside each try.
#pragma once

#include <cstdint>
#include <span>

namespace bitwright {

/// Each column is a block of its own. Rows are rounded from the last to the first.
struct BlockSearch {
  /// The number of columns is a multiple of this.
  static constexpr std::size_t column_multiple = 16;
  static constexpr std::size_t most_rows = 256;

  std::size_t rows = 0;
  std::size_t columns = 0;
  const float* weights = nullptr;
  /// Each holds what is owed to its weight from outside the block, and afterwards the weight's own error.
  float* errors = nullptr;
  /// Row i makes up for `couplings[i * stride + j]` times the error of each row j > i.
  const float* couplings = nullptr;
  std::size_t stride = 0;
  /// What is left of each row's error costs this much, squared.
  const float* costs = nullptr;

  int bits = 4;
  /// The zero point is then the middle code.
  bool is_symmetric = false;
  bool has_half_scales = true;
  /// The scales that are tried are these shares of the one that covers the block. Their number is a multiple of 4.
  std::span<const float> shares;

  std::uint8_t* codes = nullptr;
  /// These three get one value for each column.
  float* scales = nullptr;
  float* zero_points = nullptr;
  float* losses = nullptr;
};

void search_blocks(const BlockSearch& search);

}  // namespace bitwright
