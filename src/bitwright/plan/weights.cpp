#include "bitwright/plan/weights.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"
#include "bitwright/plan/float8.h"

namespace bitwright {
namespace {

/// Far below any useful scale, yet its product with an activation's is still a normal float.
constexpr float least_weight_scale = 0x1p-90F;

/// Calls `visit(i, j, channel)` for the weights whose products one instruction adds: neighbours along the reduction,
/// which for a convolution runs through the input channels at each kernel position in turn.
template <class Visit>
void for_each_pair(const Layer& layer, const Visit& visit, bool pairs_per_position = false) {
  const AxisSplit split(layer.weights.shape(), layer.reduction_axis);
  const std::size_t block = split.channels * split.inner;
  for (std::size_t outer = 0; outer < split.outer; ++outer) {
    if (layer.channel_axis < layer.reduction_axis && !pairs_per_position) {
      std::size_t channel = 0;
      std::size_t tap = 0;
      const auto next = [&] {
        const std::size_t index = outer * block + channel * split.inner + tap;
        if (++channel == split.channels) {
          channel = 0;
          ++tap;
        }
        return index;
      };
      for (std::size_t step = 0; step + 1 < block; step += 2) {
        const std::size_t first = next();
        visit(first, next(), outer);
      }
      continue;
    }
    for (std::size_t row = 0; row + 1 < split.channels; row += 2) {
      const std::size_t start = outer * block + row * split.inner;
      for (std::size_t column = 0; column < split.inner; ++column)
        visit(start + column, start + split.inner + column, layer.channel_axis < layer.reduction_axis ? outer : column);
    }
  }
}

/// Each demand is the scale at which a pair would just fit `room`. A wider scale adds scale²/12 of noise to all `count`
/// weights, and a narrower one clips pairs; this is where the sum of the two is least.
float cheapest_scale(std::vector<float> demands, double room, std::size_t count) {
  std::ranges::sort(demands, std::greater());
  const double rounding = static_cast<double>(count) / (6 * room * room);
  double sum = 0;
  double scale = 0;
  for (std::size_t clipped = 0; clipped < demands.size() && demands[clipped] > scale;) {
    sum += demands[clipped++];
    scale = sum / (rounding + static_cast<double>(clipped));
  }
  return static_cast<float>(scale);
}

/// Widens the scales as far as is cheaper than clipping the pairs whose codes would sum to more than `limit`.
void widen_for_pairs(Encoding& encoding, const Layer& layer, int limit) {
  const Tensor floats = convert(layer.weights, ElemType::float32);
  const auto values = floats.values<float>();
  const auto room = static_cast<float>(limit - 2 * std::abs(encoding.zero_point));
  std::vector<float>& scales = encoding.scales;
  std::vector<std::vector<float>> demands(scales.size());
  for_each_pair(layer, [&](std::size_t i, std::size_t j, std::size_t channel) {
    const std::size_t slice = channel < scales.size() ? channel : channel % scales.size();
    const float demand = std::abs(values[i] / room + values[j] / room);
    if (demand > scales[slice]) demands[slice].push_back(demand);
  });
  for (std::size_t i = 0; i < scales.size(); ++i)
    scales[i] = std::max(scales[i], cheapest_scale(std::move(demands[i]), room, values.size() / scales.size()));
}

template <class Code>
std::vector<Code> nearest_codes(const Tensor& floats, const Encoding& encoding) {
  const auto values = floats.values<float>();
  std::vector<Code> codes(values.size());
  if (sizeof(Code) == 1 && encoding.block == 0 && encoding.zero_points.empty() &&
      round_to_bytes(values, split_of(floats, encoding.axis), encoding.scales.data(),
                     {encoding.zero_point, encoding.codes.min, encoding.codes.max},
                     reinterpret_cast<std::uint8_t*>(codes.data())))
    return codes;
  for_each_scaled(floats, encoding, [&](std::size_t index, std::size_t channel) {
    // Adding this rounds a small number to a whole one, far quicker than a call to nearbyint.
    constexpr float shift = 0x1.8p23F;
    const float steps = values[index] / encoding.scales[channel];
    codes[index] =
        static_cast<Code>(std::abs(steps) < 0x1p22F
                              ? std::clamp(static_cast<std::int32_t>((steps + shift) - shift) + encoding.zero(channel),
                                           encoding.codes.min, encoding.codes.max)
                              : encoding.quantize(values[index], channel));
  });
  return codes;
}

}  // namespace

Encoding weight_encoding(const std::vector<Range>& ranges, std::optional<int> axis, const Scheme& scheme) {
  if (scheme.custom_codes == four_bit_weights.custom_codes) {
    Encoding encoding{scheme.type, scheme.codes(), {}, 0, axis};
    for (const Range& range : ranges) {
      const auto [least, most] = encoding.codes;
      const float scale = std::max(range.min / static_cast<float>(least), range.max / static_cast<float>(most));
      encoding.scales.push_back(scale <= 0 ? least_scale : std::max(scale, least_weight_scale));
    }
    return encoding;
  }
  if (!scheme.symmetric && !axis) return choose_encoding(ranges.at(0), scheme);
  if (scheme.scaling != Scaling::balanced || scheme.type == ElemType::float8) {
    Encoding encoding = choose_encoding(ranges.at(0), scheme);
    for (const Range& range : ranges | std::views::drop(1))
      encoding.scales.push_back(choose_encoding(range, scheme).scales[0]);
    encoding.axis = axis;
    return encoding;
  }
  const bool is_signed = scheme.type == ElemType::int8;
  const std::int32_t zero = is_signed ? 0 : scheme.reduce_range ? 64 : 128;
  const std::int32_t reach = !scheme.reduce_range ? 127 : is_signed ? 64 : 63;
  Encoding encoding{scheme.type, {zero - reach, zero + reach}, {}, zero, axis};
  for (const Range& range : ranges) {
    const float largest = std::max({-range.min, range.max, scheme.least_range / 2});
    encoding.scales.push_back(largest <= 0 ? least_scale
                                           : std::max(largest / static_cast<float>(reach), least_weight_scale));
  }
  return encoding;
}

Quantizer weight_quantizer(const Tensor& weights, std::optional<int> axis, const Scheme& scheme) {
  const Tensor floats = convert(weights, ElemType::float32);
  std::vector<Range> ranges;
  for (const Summary& channel : summarize(floats.values<float>(), split_of(weights, axis)))
    ranges.push_back({channel.min, channel.max});
  return {Quantizer::Kind::weight, weight_encoding(ranges, axis, scheme)};
}

Quantizer gate_quantizer(const Tensor& weights, const Scheme& scheme) {
  Quantizer quantizer = weight_quantizer(weights.reshaped({1, 4, weights.size() / 4}), 1, scheme);
  std::vector<float>& scales = quantizer.encoding.scales;
  for (const float scale : std::exchange(scales, {})) scales.insert(scales.end(), weights.shape()[1] / 4, scale);
  return quantizer;
}

Quantizer kernel_weight_quantizer(const Layer& layer, bool per_channel, std::optional<int> pair_sum_limit,
                                  const Scheme& scheme) {
  per_channel = per_channel && takes_channel_scales(layer);
  const auto axis = per_channel ? std::optional(layer.channel_axis) : std::nullopt;
  Quantizer quantizer = weight_quantizer(layer.weights, axis, scheme);
  if (!pair_sum_limit || layer.depthwise() || scheme.type != ElemType::int8 || quantizer.encoding.has_four_bits())
    return quantizer;
  if (4 * std::abs(quantizer.encoding.zero_point) > *pair_sum_limit) {
    // Two such zero points would use up most of the limit.
    Scheme centred = scheme;
    centred.symmetric = true;
    quantizer = weight_quantizer(layer.weights, axis, centred);
  }
  quantizer.pair_sum_limit = pair_sum_limit;
  widen_for_pairs(quantizer.encoding, layer, *pair_sum_limit);
  return quantizer;
}

Layer fused_layer(const Tensor& weights) {
  return {.weights = weights,
          .channel_axis = 1,
          .channels = weights.shape()[1],
          .reduction_axis = weights.rank() == 2 ? 0 : 2};
}

std::int64_t blocks_per_channel(const Shape& shape, const Encoding& encoding) {
  return encoding.block == 0 ? 1 : (shape[encoding.axis == 0 ? 1 : 0] + encoding.block - 1) / encoding.block;
}

Quantizer bias_quantizer(const Tensor& bias, float input_scale, Encoding& weights) {
  constexpr float largest_bias_code = 0x1p30F;
  const std::vector<float> values = to_vector<float>(bias);
  for (std::size_t i = 0; i < values.size(); ++i) {
    float& scale = weights.scales[weights.axis ? i : 0];
    const float needed = std::abs(values[i]) / largest_bias_code / input_scale;
    // Doubling keeps a power of two one.
    if (needed > scale) scale = is_power_of_two(scale) ? std::ldexp(2.0F, std::ilogb(needed)) : needed;
  }
  Encoding encoding{.type = ElemType::int32,
                    .codes = codes_of(ElemType::int32),
                    .axis = weights.axis ? std::optional(0) : std::nullopt};
  for (const float scale : weights.scales) encoding.scales.push_back(input_scale * scale);
  return {Quantizer::Kind::derived, encoding};
}

Tensor encode(const Tensor& tensor, const Encoding& encoding) {
  const Tensor floats = convert(tensor, ElemType::float32);
  if (encoding.type == ElemType::int8) return {tensor.shape(), nearest_codes<std::int8_t>(floats, encoding)};
  if (encoding.type == ElemType::uint8) return {tensor.shape(), nearest_codes<std::uint8_t>(floats, encoding)};
  if (encoding.type == ElemType::float8) {
    const auto values = floats.values<float>();
    std::vector<std::int32_t> codes(values.size());
    for_each_scaled(floats, encoding, [&](std::size_t index, std::size_t channel) {
      codes[index] = encoding.quantize(values[index], channel);
    });
    return float8_tensor(tensor.shape(), codes);
  }
  return convert({tensor.shape(), nearest_codes<std::int32_t>(floats, encoding)}, encoding.type);
}

Tensor encode(const Tensor& tensor, const Quantizer& quantizer) {
  if (quantizer.codes) return *quantizer.codes;
  if (quantizer.corrections.empty()) return encode(tensor, quantizer.encoding);
  std::vector<float> values = to_vector<float>(tensor);
  std::ranges::transform(values, quantizer.corrections, values.begin(), std::plus());
  return encode({tensor.shape(), std::move(values)}, quantizer.encoding);
}

Tensor encode_weights(const Layer& layer, const Quantizer& quantizer) {
  const Encoding& encoding = quantizer.encoding;
  if (!quantizer.pair_sum_limit || quantizer.codes) return encode(layer.weights, quantizer);
  const Tensor floats = convert(layer.weights, ElemType::float32);
  const auto values = floats.values<float>();
  std::vector<std::int8_t> codes = nearest_codes<std::int8_t>(floats, encoding);
  const int limit = *quantizer.pair_sum_limit;
  for_each_pair(layer, [&](std::size_t i, std::size_t j, std::size_t channel) {
    if (std::abs(codes[i] + codes[j]) <= limit) return;
    const int sign = codes[i] + codes[j] > 0 ? 1 : -1;
    const auto excess = [&](std::size_t k) {
      const float exact = values[k] / encoding.scales[channel % encoding.scales.size()];
      return static_cast<float>(sign) * (static_cast<float>(codes[k] - encoding.zero_point) - exact);
    };
    while (sign * (codes[i] + codes[j]) > limit) {
      std::int8_t& code = codes[sign * codes[j] <= 0 || (sign * codes[i] > 0 && excess(i) >= excess(j)) ? i : j];
      code = static_cast<std::int8_t>(code - sign);
    }
  });
  return {layer.weights.shape(), std::move(codes)};
}

Tensor decode(const Tensor& codes, const Encoding& encoding) {
  std::vector<float> values(codes.size());
  const Tensor whole =
      codes.type() == ElemType::float8 ? Tensor::list(float8_codes(codes)) : convert(codes, ElemType::int32);
  const auto numbers = whole.values<std::int32_t>();
  for_each_scaled(codes, encoding, [&](std::size_t index, std::size_t channel) {
    values[index] = encoding.dequantize(numbers[index], channel);
  });
  return {codes.shape(), std::move(values)};
}

int largest_pair_sum(const Layer& layer, const Tensor& codes, bool pairs_per_position) {
  const auto numbers = codes.values<std::int8_t>();
  int largest = 0;
  for_each_pair(
      layer,
      [&](std::size_t i, std::size_t j, std::size_t) {
        largest = std::max(largest, std::abs(numbers[i] + numbers[j]));
      },
      pairs_per_position);
  return largest;
}

}  // namespace bitwright
