/// The weight matrices of a language model. Each is quantized once, however many files and branches read it.
#pragma once

#include "bitwright/language/architecture.h"
#include "bitwright/plan/blocks.h"

namespace bitwright {

struct Matrix {
  struct Reader {
    std::size_t file = 0;
    Use use;
    int channel_axis = 0;
    bool is_table = false;
  };

  /// These are as the first reader has them.
  Tensor weights;
  int channel_axis = 0;
  std::vector<Reader> readers;

  std::int64_t channels() const { return weights.shape()[channel_axis]; }
  std::int64_t depth() const { return weights.shape()[1 - channel_axis]; }
  bool is_table() const;
  bool is_product() const;
  /// A table's rows must be whole blocks.
  bool takes_blocks_of(int size) const { return !is_table() || depth() % size == 0; }
  /// Returns its quantizer as that reader needs it.
  Quantizer for_reader(Quantizer quantizer, const Reader& reader) const;
};

/// A smaller one is too little to save, and may be a table of biases.
constexpr std::int64_t least_matrix_weights = 1024;

/// Returns those that the runtime's block kernels can take, in running order. Equal ones are one, transposed or not.
std::vector<Matrix> matrices_of(const ModelFolder& folder);

/// These two have an entry for each matrix. One without a quantizer is rounded to the nearest.
using Formats = std::vector<Config>;
using FittedMatrices = std::vector<std::optional<Quantizer>>;

}  // namespace bitwright
