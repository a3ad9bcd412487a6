// GPTQ (Frantar et al., 2022), which is the step "rounding".
#include <algorithm>

#include "bitwright/core/kernels.h"
#include "bitwright/refine/step.h"

namespace bitwright {
namespace {

/// Rounds the blocks of one layer. The codes are kept as bytes, in the arranged order.
class Rounder {
 public:
  Rounder(const ObservedLayer& observed, const Quantizer& quantizer, const Products& products)
      : observed_(observed),
        matrix_(observed.matrix),
        quantizer_(quantizer),
        products_(products),
        weights_(observed.arranged_weights()),
        codes_(weights_.size(), '\0'),
        is_rounded_(matrix_.groups * matrix_.depth) {}

  void round(const InputStatistics::Block& block) {
    constexpr std::int64_t panel = 64;
    const std::int64_t size = std::ssize(block.rows);
    const MatrixView<const float> couplings{block.couplings.values<float>().data(), size, size};
    // A row holds what is owed to it until it is rounded, and then its own error.
    std::vector<float> storage(size * matrix_.width);
    const MatrixView<float> errors{storage.data(), size, matrix_.width};
    const std::vector<std::size_t> scales = matrix_.first_scales(quantizer_.encoding, block.group);
    for (std::int64_t end = size; end > 0; end -= panel) {
      const std::int64_t first = std::max<std::int64_t>(end - panel, 0);
      products_.add(errors.part(first, 0, end - first, matrix_.width), 1,
                    couplings.part(first, end, end - first, size - end),
                    errors.view().part(end, 0, size - end, matrix_.width));
      for (std::int64_t i = end - 1; i >= first; --i) {
        for (std::int64_t j = i + 1; j < end; ++j) add_scaled(errors.row(i), couplings(i, j), errors.row(j).data());
        round_row(block.group, block.rows[i], scales, errors.row(i));
      }
    }
  }

  Tensor codes() && {
    return matrix_.stored({quantizer_.encoding.type, weights_.shape(), Bytes::adopt(std::move(codes_))},
                          observed_.layer.weights.shape());
  }

 private:
  void round_row(std::int64_t group, std::int64_t row, const std::vector<std::size_t>& scales,
                 std::span<float> errors) {
    const Encoding& encoding = quantizer_.encoding;
    const std::int64_t first_row = group * matrix_.depth;
    const std::int64_t start = (first_row + row) * matrix_.width;
    const float* weights = &weights_.values<float>()[start];
    const float gain = observed_.gain(group, row);
    const std::size_t block = LayerMatrix::block_of(encoding, row);
    const std::int64_t partner = quantizer_.pair_sum_limit ? matrix_.partner(row).value_or(row) : row;
    const char* others = is_rounded_[first_row + partner] ? &codes_[(first_row + partner) * matrix_.width] : nullptr;
    const int limit = quantizer_.pair_sum_limit.value_or(0);
    for (std::int64_t column = 0; column < matrix_.width; ++column) {
      auto [least, most] = encoding.codes;
      if (others) {
        least = std::max(least, -limit - static_cast<std::int8_t>(others[column]));
        most = std::min(most, limit - static_cast<std::int8_t>(others[column]));
      }
      const float scale = encoding.scales[scales[column] + block];
      const std::int32_t zero = encoding.zero(scales[column] + block);
      const float steps = nearest_whole((weights[column] + errors[column] / gain) / scale,
                                        static_cast<float>(least - zero), static_cast<float>(most - zero));
      codes_[start + column] = static_cast<char>(static_cast<std::int32_t>(steps) + zero);
      errors[column] = (weights[column] - steps * scale) * gain;
    }
    is_rounded_[first_row + row] = true;
  }

  const ObservedLayer& observed_;
  const LayerMatrix& matrix_;
  const Quantizer& quantizer_;
  const Products& products_;
  Tensor weights_;
  std::string codes_;
  std::vector<bool> is_rounded_;
};

}  // namespace

Tensor gptq_codes(const ObservedLayer& observed, const Quantizer& quantizer, const Products& products) {
  Rounder rounder(observed, quantizer, products);
  for (const InputStatistics::Block& block : observed.statistics.blocks) rounder.round(block);
  return std::move(rounder).codes();
}

}  // namespace bitwright
