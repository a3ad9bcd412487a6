#include "bitwright/plan/blocks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/graph/operators.h"
#include "bitwright/plan/weights.h"

namespace bitwright {

std::optional<std::string> block_obstacle(const Model& model, const Node& node, int block) {
  const std::vector<Weight> weights = weights_of(model, node);
  if (weights.empty()) return "it has no constant weights";
  const Tensor& tensor = *model.constant(node.inputs[weights[0].slot]);
  const auto layer = as_layer(model, node);
  if (tensor.rank() != 2 ||
      !((node.is("Gather") && weights[0].channel_axis == 0) || (layer && layer->plain && layer->input_axis == -1)))
    return "only a plain matrix product or a table has a kernel for blocks";
  if (tensor.type() != ElemType::float32 && tensor.type() != ElemType::float16)
    return "it computes in neither float32 nor float16";
  if (!layer && tensor.shape()[1] % block != 0) return fmt::format("its rows are no multiple of {} weights", block);
  return std::nullopt;
}

Precision block_precision(int bits) {
  const auto has_them = [&](const PrecisionInfo& row) { return row.has_blocks && row.weights.bits == bits; };
  return std::ranges::find_if(all_precisions, has_them)->precision;
}

Encoding block_encoding(const Shape& shape, int channel_axis, const BlockFormat& format) {
  Encoding encoding{.type = ElemType::uint8,
                    .codes = {0, (1 << format.bits) - 1},
                    .zero_point = format.is_symmetric() ? 1 << (format.bits - 1) : 0,
                    .axis = channel_axis,
                    .block = format.size};
  encoding.scales.resize(blocks_per_channel(shape, encoding) * shape[channel_axis]);
  if (!format.is_symmetric()) encoding.zero_points.resize(encoding.scales.size());
  return encoding;
}

void round_scales_to_half(Encoding& encoding) {
  if (encoding.scales.empty() || !suits_half_scales(std::ranges::max(encoding.scales))) return;
  for (float& scale : encoding.scales) {
    constexpr std::uint32_t dropped_bits = (1U << 13U) - 1;
    const auto normal = std::bit_cast<float>((std::bit_cast<std::uint32_t>(scale) + dropped_bits) & ~dropped_bits);
    scale = scale >= 0x1p-14F ? normal : std::ceil(scale * 0x1p24F) * 0x1p-24F;
  }
}

Quantizer block_quantizer(const Tensor& weights, int channel_axis, const BlockFormat& format) {
  Encoding encoding = block_encoding(weights.shape(), channel_axis, format);
  std::vector<Range> ranges(encoding.scales.size());
  const Tensor floats = convert(weights, ElemType::float32);
  const auto values = floats.values<float>();
  for_each_scaled(weights, encoding, [&](std::size_t index, std::size_t slice) {
    ranges[slice] = {std::min(ranges[slice].min, values[index]), std::max(ranges[slice].max, values[index])};
  });
  const auto steps = static_cast<float>(encoding.codes.max - encoding.zero_point);
  std::ranges::transform(ranges, encoding.scales.begin(), [&](const Range& range) {
    const auto [low, high] = range;
    return std::max(format.is_symmetric() ? std::max(-low, high) / steps : high / steps - low / steps, least_scale);
  });
  round_scales_to_half(encoding);
  for (std::size_t i = 0; i < encoding.zero_points.size(); ++i)
    encoding.zero_points[i] = static_cast<std::int32_t>(std::min(0.5F - ranges[i].min / encoding.scales[i], steps));
  return {Quantizer::Kind::weight, std::move(encoding)};
}

}  // namespace bitwright
