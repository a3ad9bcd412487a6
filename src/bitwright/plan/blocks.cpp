#include "bitwright/plan/blocks.h"

#include <fmt/format.h>

#include <algorithm>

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
    return "only a plain matrix product or a table has a 4-bit kernel";
  if (tensor.type() != ElemType::float32 && tensor.type() != ElemType::float16)
    return "it computes in neither float32 nor float16";
  if (!layer && tensor.shape()[1] % (std::int64_t{2} * block) != 0)
    return fmt::format("its rows are no multiple of {} weights", 2 * block);
  return std::nullopt;
}

void cover_block(Encoding& encoding, std::size_t slice, const Range& range) {
  const auto [low, high] = range.united({});
  const auto last = static_cast<float>(encoding.codes.max);
  const float scale = std::max(high / last - low / last, least_scale);
  encoding.scales[slice] = scale;
  encoding.zero_points[slice] = static_cast<std::int32_t>(std::min(0.5F - low / scale, last));
}

Quantizer block_quantizer(const Tensor& weights, int channel_axis, int block) {
  Encoding encoding{.type = ElemType::uint8, .codes = {0, 15}, .axis = channel_axis, .block = block};
  const std::int64_t blocks = blocks_per_channel(weights.shape(), encoding);
  std::vector<Range> ranges(blocks * weights.shape()[channel_axis]);
  const Tensor floats = convert(weights, ElemType::float32);
  const auto values = floats.values<float>();
  for_each_scaled(weights, encoding, [&](std::size_t index, std::size_t slice) {
    ranges[slice] = {std::min(ranges[slice].min, values[index]), std::max(ranges[slice].max, values[index])};
  });
  encoding.scales.resize(ranges.size());
  encoding.zero_points.resize(ranges.size());
  for (std::size_t slice = 0; slice < ranges.size(); ++slice) cover_block(encoding, slice, ranges[slice]);
  return {Quantizer::Kind::weight, std::move(encoding)};
}

}  // namespace bitwright
