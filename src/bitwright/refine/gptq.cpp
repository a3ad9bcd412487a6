// GPTQ (Frantar et al., 2022), which is the step "rounding", and coordinate descent after it as in CDQuant (Nair and
// Suggala, 2024).
#include <algorithm>

#include "bitwright/core/kernels.h"
#include "bitwright/refine/hessian.h"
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

  void round(const InputStatistics::Block& block, int sweeps, const InheritedSums* inherited) {
    const std::int64_t size = std::ssize(block.rows);
    const MatrixView<const float> couplings{block.couplings.values<float>().data(), size, size};
    const std::vector<float> innovations = transformed(block.rows, [&](std::int64_t row) {
      return observed_.statistics.innovations[block.group * matrix_.depth + row];
    });
    // A row holds what is owed to it until it is rounded, and then its own error.
    std::vector<float> storage =
        inherited ? repairs(block, *inherited, couplings, innovations) : std::vector<float>(size * matrix_.width);
    const MatrixView<float> errors{storage.data(), size, matrix_.width};
    // A row's residual is what was owed to it and its own error together.
    std::vector<float> left(sweeps > 0 ? storage.size() : 0);
    const MatrixView<float> residuals{left.data(), size, matrix_.width};
    const std::vector<std::size_t> scales = matrix_.first_scales(quantizer_.encoding, block.group);
    for (std::int64_t end = size; end > 0; end -= panel) {
      const std::int64_t first = std::max<std::int64_t>(end - panel, 0);
      products_.add(errors.part(first, 0, end - first, matrix_.width), 1,
                    couplings.part(first, end, end - first, size - end),
                    errors.view().part(end, 0, size - end, matrix_.width));
      for (std::int64_t i = end - 1; i >= first; --i) {
        for (std::int64_t j = i + 1; j < end; ++j) add_scaled(errors.row(i), couplings(i, j), errors.row(j).data());
        if (sweeps > 0) std::ranges::copy(errors.row(i), residuals.row(i).begin());
        round_row(block.group, block.rows[i], scales, errors.row(i));
        if (sweeps > 0) add_scaled(residuals.row(i), 1, errors.row(i).data());
      }
    }
    for (int sweep = 0; sweep < sweeps; ++sweep) {
      for (std::int64_t end = size; end > 0; end -= panel)
        descend(block, couplings, innovations, std::max<std::int64_t>(end - panel, 0), end, errors, residuals);
    }
  }

  Tensor codes() && {
    return matrix_.stored({quantizer_.encoding.type, weights_.shape(), Bytes::adopt(std::move(codes_))},
                          observed_.layer.weights.shape());
  }

 private:
  static constexpr std::int64_t panel = 64;

  std::vector<float> repairs(const InputStatistics::Block& block, const InheritedSums& inherited,
                             MatrixView<const float> couplings, std::span<const float> innovations) const {
    std::array<std::vector<float>, 2> halves;
    for (const std::size_t half : {0, 1}) {
      for (const std::int64_t row : block.rows)
        std::copy_n(&inherited.halves.at(half)[(block.group * matrix_.depth + row) * matrix_.width], matrix_.width,
                    back_inserter(halves.at(half)));
    }
    // Blocks that are correlated would each repair the same error.
    const std::int64_t blocks = std::ssize(observed_.statistics.blocks) / matrix_.groups;
    return repairs_for(std::move(halves), couplings, innovations, 1 / static_cast<float>(inherited.rows * blocks),
                       products_);
  }

  /// Gives each of these places the code that is best while all others stay. The loss is Σ innovation · residual².
  void descend(const InputStatistics::Block& block, MatrixView<const float> couplings,
               std::span<const float> innovations, std::int64_t first, std::int64_t end, MatrixView<float> errors,
               MatrixView<float> residuals) {
    const std::int64_t band = end - first;
    const std::int64_t width = matrix_.width;
    std::vector<float> storage(end * band + band * band + 2 * band * width);
    const MatrixView<float> weighted{storage.data(), end, band};
    const MatrixView<float> hessian{&storage[end * band], band, band};
    const MatrixView<float> gradients{&storage[(end + band) * band], band, width};
    const MatrixView<float> changes{&storage[(end + band + width) * band], band, width};
    const MatrixView<const float> columns = couplings.part(0, first, end, band);
    for (std::int64_t i = 0; i < end; ++i) add_scaled(weighted.row(i), innovations[i], columns.row(i).data());
    products_.add_transposed(hessian, 1, weighted.view(), columns);
    products_.add_transposed(gradients, 1, weighted.view(), residuals.view().part(0, 0, end, width));
    const std::vector<std::size_t> scales = matrix_.first_scales(quantizer_.encoding, block.group);
    for (std::int64_t i = band - 1; i >= 0; --i) {
      for (std::int64_t j = i + 1; j < band; ++j) add_scaled(gradients.row(i), hessian(i, j), changes.row(j).data());
      const std::span<float> own = errors.row(first + i);
      add_scaled(changes.row(i), -1, own.data());
      for (std::int64_t column = 0; column < width; ++column)
        own[column] = gradients(i, column) / hessian(i, i) - own[column];
      round_row(block.group, block.rows[first + i], scales, own);
      add_scaled(changes.row(i), 1, own.data());
    }
    products_.add(residuals.part(0, 0, end, width), 1, columns, changes.view());
  }

  void round_row(std::int64_t group, std::int64_t row, const std::vector<std::size_t>& scales,
                 std::span<float> errors) {
    const Encoding& encoding = quantizer_.encoding;
    const std::int64_t first_row = group * matrix_.depth;
    const std::int64_t start = (first_row + row) * matrix_.width;
    const float* weights = &weights_.values<float>()[start];
    const float gain = observed_.gain(group, row);
    const std::size_t block = LayerMatrix::block_of(encoding, row);
    const std::int64_t partner = quantizer_.pair_sum_limit ? matrix_.partner(row).value_or(row) : row;
    const char* others =
        partner != row && is_rounded_[first_row + partner] ? &codes_[(first_row + partner) * matrix_.width] : nullptr;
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

Tensor gptq_codes(const ObservedLayer& observed, const Quantizer& quantizer, const Products& products, int sweeps,
                  const InheritedSums* inherited) {
  Rounder rounder(observed, quantizer, products);
  for (const InputStatistics::Block& block : observed.statistics.blocks) rounder.round(block, sweeps, inherited);
  return std::move(rounder).codes();
}

}  // namespace bitwright
