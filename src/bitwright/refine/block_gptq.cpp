#include "bitwright/refine/block_gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/block_search.h"
#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

/// Each try rounds a block anew, and the best of many gains by luck as well as by clipping. Luck counts for less in a
/// long block, where a try also costs more.
std::vector<float> scale_shares(const BlockFitting& fitting) {
  const BlockFormat& format = fitting.format;
  if (!fitting.searches_scales) return {1, 1, 1, 1};
  const int count = format.bits == 8 ? 8 : std::clamp(2048 / format.size, 16, 64);
  const float least = format.bits == 8 ? 0.99F : format.bits == 4 ? 0.76F : 0.4F;
  const float most = format.bits == 8 ? 1.02F : 1.08F;
  std::vector<float> shares;
  for (int i = 0; i < count; ++i)
    shares.push_back(least + (most - least) * static_cast<float>(i) / static_cast<float>(count - 1));
  return shares;
}

class BlockFitter {
 public:
  /// Output channels are independent, and this many are rounded together.
  static constexpr std::int64_t tile_width = 192;

  BlockFitter(const Tensor& weights, int channel_axis, const BlockFitting& fitting, const Products& products)
      : floats_(convert(weights, ElemType::float32)),
        channels_(weights.shape()[channel_axis]),
        depth_(weights.size() / channels_),
        fitting_(fitting),
        products_(products),
        shares_(scale_shares(fitting)),
        encoding_(block_encoding(weights.shape(), channel_axis, fitting.format)),
        codes_(weights.size()),
        noises_(channels_) {
    const Summary all = summarize(floats_.values<float>());
    has_half_scales_ = suits_half_scales((all.max - all.min) / static_cast<float>(encoding_.codes.max));
  }

  std::size_t tiles() const { return (channels_ + tile_width - 1) / tile_width; }

  /// Rounds the inputs from `start` on that the Hessian is of. `share` of the inherited sums counts.
  void round_tile(std::size_t index, std::int64_t start, const FactoredHessian& hessian, float share) {
    Tile tile{static_cast<std::int64_t>(index) * tile_width};
    tile.width = std::min(tile_width, channels_ - tile.first);
    tile.inputs = transformed(hessian.order, [&](std::int64_t input) { return start + input; });
    const std::int64_t size = std::ssize(tile.inputs);
    tile.weights = gathered(tile, tile.inputs);
    const MatrixView<const float> couplings{hessian.couplings.data(), size, size};
    const auto half = [&](std::size_t i) { return inherited(tile, fitting_.inherited->halves.at(i).view()); };
    tile.errors = fitting_.inherited ? repairs_for({half(0), half(1)}, couplings, hessian.innovations, share, products_)
                                     : std::vector<float>(size * tile_width);
    const MatrixView<float> errors{tile.errors.data(), size, tile_width};
    for (std::int64_t end = size, first = size; end > 0; end = first) {
      while (first > 0 && block_of(tile.inputs[first - 1]) == block_of(tile.inputs[end - 1])) --first;
      products_.add(errors.part(first, 0, end - first, tile_width), 1,
                    couplings.part(first, end, end - first, size - end),
                    errors.view().part(end, 0, size - end, tile_width));
      round_block(tile, first, end - first, hessian);
    }
  }

  FittedBlocks finish() && {
    return {{.kind = Quantizer::Kind::weight,
             .encoding = std::move(encoding_),
             .codes = Tensor(floats_.shape(), std::move(codes_))},
            std::reduce(noises_.begin(), noises_.end()) / static_cast<double>(channels_)};
  }

 private:
  /// Its rows are in the Hessian's order, and padded to the full width with zeros.
  struct Tile {
    std::int64_t first = 0;
    std::int64_t width = 0;
    Ints inputs;
    std::vector<float> weights;
    std::vector<float> errors;
  };

  std::int64_t block_of(std::int64_t input) const { return input / fitting_.format.size; }
  std::int64_t index_of(std::int64_t input, std::int64_t channel) const {
    return encoding_.axis == 0 ? channel * depth_ + input : input * channels_ + channel;
  }

  std::vector<float> gathered(const Tile& tile, const Ints& inputs) const {
    const auto values = floats_.values<float>();
    std::vector<float> rows(inputs.size() * tile_width);
    for (std::size_t row = 0; row < inputs.size(); ++row) {
      for (std::int64_t i = 0; i < tile.width; ++i)
        rows[row * tile_width + i] = values[index_of(inputs[row], tile.first + i)];
    }
    return rows;
  }

  /// Returns the tile's part of XᵀE for one half of the samples.
  std::vector<float> inherited(const Tile& tile, MatrixView<const float> sums) const {
    const std::int64_t size = std::ssize(tile.inputs);
    std::vector<float> product;
    if (fitting_.inherited->is_of_input) {
      Ints all(depth_);
      std::iota(all.begin(), all.end(), 0);
      product.resize(depth_ * tile_width);
      products_.add({product.data(), depth_, tile_width}, 1, sums, {gathered(tile, all).data(), depth_, tile_width});
    }
    sums = product.empty() ? sums.part(0, tile.first, depth_, tile.width)
                           : MatrixView<const float>{product.data(), depth_, tile_width};
    std::vector<float> storage(size * tile_width);
    for (std::int64_t i = 0; i < size; ++i) std::ranges::copy(sums.row(tile.inputs[i]), &storage[i * tile_width]);
    return storage;
  }

  void round_block(Tile& tile, std::int64_t first, std::int64_t rows, const FactoredHessian& hessian) {
    constexpr std::size_t columns = tile_width;
    std::vector<std::uint8_t> codes(rows * columns);
    std::array<std::array<float, columns>, 3> found{};
    auto& [scales, zero_points, losses] = found;
    const std::size_t stride = tile.inputs.size();
    search_blocks({static_cast<std::size_t>(rows), columns, &tile.weights[first * columns],
                   &tile.errors[first * columns], &hessian.couplings[first * (stride + 1)], stride,
                   &hessian.innovations[first], fitting_.format.bits, fitting_.format.is_symmetric(), has_half_scales_,
                   shares_, codes.data(), scales.data(), zero_points.data(), losses.data()});
    const std::int64_t blocks = block_of(depth_ - 1) + 1;
    for (std::int64_t i = 0; i < tile.width; ++i) {
      const std::int64_t slice = (tile.first + i) * blocks + block_of(tile.inputs[first]);
      encoding_.scales[slice] = scales.at(i);
      if (!encoding_.zero_points.empty()) encoding_.zero_points[slice] = static_cast<std::int32_t>(zero_points.at(i));
      noises_[tile.first + i] += losses.at(i);
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < tile.width; ++i)
        codes_[index_of(tile.inputs[first + row], tile.first + i)] = codes[row * columns + i];
    }
  }

  Tensor floats_;
  std::int64_t channels_;
  std::int64_t depth_;
  const BlockFitting& fitting_;
  const Products& products_;
  std::vector<float> shares_;
  bool has_half_scales_ = false;
  Encoding encoding_;
  std::vector<std::uint8_t> codes_;
  std::vector<double> noises_;
};

/// Takes the inputs to be uncorrelated.
void decouple(FactoredHessian& factored, MatrixView<const float> sums, std::int64_t rows) {
  std::ranges::fill(factored.couplings, 0);
  factored.innovations =
      transformed(factored.order, [&](std::int64_t i) { return sums(i, i) / static_cast<float>(rows); });
}

}  // namespace

std::optional<FittedBlocks> fit_blocks(const Tensor& weights, int channel_axis, const Hessian& hessian,
                                       const BlockFitting& fitting, const Products& products, int workers) {
  if (hessian.rows() == 0) return std::nullopt;
  BlockFitter fitter(weights, channel_axis, fitting, products);
  // Parts that are correlated would each repair the same error.
  const float share = 1 / static_cast<float>(hessian.rows() * std::ssize(hessian.parts()));
  for (std::int64_t start = 0; const CrossProducts& part : hessian.parts()) {
    auto factored = factorize_hessian(part.view(), hessian.rows(), fitting.format.size, products);
    if (!factored) return std::nullopt;
    if (!fitting.compensates) decouple(*factored, part.view(), hessian.rows());
    for_each_task(fitter.tiles(), workers, "rounding", silent(),
                  [&](std::size_t tile) { fitter.round_tile(tile, start, *factored, share); });
    start += Hessian::deepest_part;
  }
  FittedBlocks fitted = std::move(fitter).finish();
  return std::isfinite(fitted.noise) ? std::optional(std::move(fitted)) : std::nullopt;
}

}  // namespace bitwright
