/// Scales and codes for weights and biases.
#pragma once

#include <bit>
#include <optional>

#include "bitwright/graph/operators.h"
#include "bitwright/plan/plan.h"

namespace bitwright {

/// The encoding that covers one range, or one per slice along `axis`. Those share a zero point, so they are symmetric.
Encoding weight_encoding(const std::vector<Range>& ranges, std::optional<int> axis, const Scheme& scheme);

/// The same for the ranges of these weights.
Quantizer weight_quantizer(const Tensor& weights, std::optional<int> axis, const Scheme& scheme = signed_weights);

/// The same with one scale for each of an LSTM's four gates, as TFLite's kernel takes them.
Quantizer gate_quantizer(const Tensor& weights, const Scheme& scheme);

/// Kernels take one scale per column only for a single matrix.
inline bool takes_channel_scales(const Layer& layer) {
  return layer.channel_axis < layer.reduction_axis || layer.convolves || layer.weights.rank() == 2;
}

/// The same for an integer kernel, in which no two neighbouring codes may sum to more than `pair_sum_limit` in size:
/// scales are widened for as long as that costs less than clipping the pairs. Depthwise kernels, and those of unsigned
/// weights, sum no pairs.
Quantizer kernel_weight_quantizer(const Layer& layer, bool per_channel, std::optional<int> pair_sum_limit,
                                  const Scheme& scheme = signed_weights);

/// The weights of an LSTM, or the matrix of a fused Attention, as their dynamic kernels multiply them.
Layer fused_layer(const Tensor& weights);

/// 1 unless the encoding has blocks.
std::int64_t blocks_per_channel(const Shape& shape, const Encoding& encoding);

inline AxisSplit split_of(const Tensor& tensor, std::optional<int> axis) {
  return axis ? AxisSplit(tensor.shape(), *axis) : AxisSplit(Shape{1, tensor.size()}, 0);
}

/// Calls `visit(index, slice)` for every element, with the position of its scale.
template <class Visit>
void for_each_scaled(const Tensor& tensor, const Encoding& encoding, const Visit& visit) {
  if (encoding.block == 0) return split_of(tensor, encoding.axis).for_each(visit);
  const std::int64_t blocks = blocks_per_channel(tensor.shape(), encoding);
  const int shift = std::countr_zero(static_cast<unsigned>(encoding.block));
  const std::int64_t columns = tensor.shape()[1];
  for (std::int64_t row = 0; row < tensor.shape()[0]; ++row) {
    for (std::int64_t column = 0; column < columns; ++column)
      visit(row * columns + column,
            encoding.axis == 0 ? row * blocks + (column >> shift) : column * blocks + (row >> shift));
  }
}

/// The quantizer of an int32 bias. Widens the scales of `weights` where the bias would not leave the accumulator room.
Quantizer bias_quantizer(const Tensor& bias, float input_scale, Encoding& weights);

/// Each value's nearest code.
Tensor encode(const Tensor& tensor, const Encoding& encoding);

/// The same for a constant, after its corrections; or the codes that the quantizer holds.
Tensor encode(const Tensor& tensor, const Quantizer& quantizer);

/// The same, but where rounding takes a pair past the limit, the code that was rounded further gives way.
Tensor encode_weights(const Layer& layer, const Quantizer& quantizer);

/// What the codes stand for, in float32.
Tensor decode(const Tensor& codes, const Encoding& encoding);

/// The size of the largest sum of two neighbours among the int8 `codes` of the layer's weights.
int largest_pair_sum(const Layer& layer, const Tensor& codes, bool pairs_per_position = false);

}  // namespace bitwright
