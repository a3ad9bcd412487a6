#include "bitwright/quant/bias_correction.h"

#include <algorithm>
#include <utility>

#include "bitwright/core/convert.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/layer_matrix.h"

namespace bitwright {
namespace {

/// Along one spatial axis, the share of outputs for which each tap reads the input and not its padding.
std::vector<double> coverage_along(const Model& model, const Node& node, std::size_t axis, std::int64_t taps) {
  const auto extent = [&](ValueId id) {
    const auto& dims = model[id].type.dims;
    return dims && axis + 2 < dims->size() ? (*dims)[axis + 2].size : -1;
  };
  const auto attribute = [&](std::string_view name, std::int64_t otherwise) {
    const Ints values = node.get(name, Ints{});
    return axis < values.size() ? values[axis] : otherwise;
  };
  const std::int64_t inputs = extent(node.input(0));
  const std::int64_t outputs = extent(node.output());
  std::vector<double> shares(taps, 1);
  if (inputs <= 0 || outputs <= 0) return shares;
  const std::int64_t stride = attribute("strides", 1);
  const std::int64_t dilation = attribute("dilations", 1);
  const std::string auto_pad = node.get("auto_pad", std::string());
  const std::int64_t padding = std::max<std::int64_t>((outputs - 1) * stride + (taps - 1) * dilation + 1 - inputs, 0);
  const std::int64_t before =
      auto_pad.starts_with("SAME") ? (padding + (auto_pad == "SAME_LOWER" ? 1 : 0)) / 2 : attribute("pads", 0);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    std::int64_t inside = 0;
    for (std::int64_t output = 0; output < outputs; ++output) {
      const std::int64_t position = output * stride + tap * dilation - before;
      inside += position >= 0 && position < inputs ? 1 : 0;
    }
    shares[tap] = static_cast<double>(inside) / static_cast<double>(outputs);
  }
  return shares;
}

/// The same for each position of the whole kernel, in storage order.
std::vector<double> coverage(const Model& model, const Node& node, const Shape& weights) {
  std::vector<double> shares{1};
  for (std::size_t axis = 0; axis + 2 < weights.size(); ++axis) {
    const std::vector<double> along = coverage_along(model, node, axis, weights[axis + 2]);
    for (const double outer : std::exchange(shares, {})) {
      for (const double inner : along) shares.push_back(outer * inner);
    }
  }
  return shares;
}

}  // namespace

std::vector<float> input_means(const Model& model, const Node& node, const Layer& layer,
                               std::span<const Extent> input_channels) {
  const auto matrix = LayerMatrix::of(layer);
  if (!matrix || std::ssize(input_channels) != matrix->input_channels() || (layer.convolves && !matrix->by_columns))
    return {};
  const std::vector<double> shares = coverage(model, node, layer.weights.shape());
  std::vector<float> means;
  for (const Extent& channel : input_channels) {
    for (const double share : shares) means.push_back(channel.range ? static_cast<float>(share * channel.mean()) : 0);
  }
  return means;
}

std::vector<float> lost_output_means(const Layer& layer, const Quantizer& weights, std::span<const float> means) {
  const auto matrix = LayerMatrix::of(layer);
  if (!matrix || means.empty()) return {};
  const Tensor exact = convert(layer.weights, ElemType::float32);
  const Tensor rounded = decode(encode_weights(layer, weights), weights.encoding);
  const auto wanted = exact.values<float>();
  const auto given = rounded.values<float>();
  const bool by_columns = matrix->by_columns;
  std::vector<float> lost(layer.channels);
  for (std::int64_t group = 0, i = 0; group < matrix->groups; ++group) {
    for (std::int64_t outer = 0; outer < (by_columns ? matrix->width : matrix->depth); ++outer) {
      for (std::int64_t inner = 0; inner < (by_columns ? matrix->depth : matrix->width); ++inner, ++i) {
        lost[group * matrix->width + (by_columns ? outer : inner)] +=
            means[group * matrix->depth + (by_columns ? inner : outer)] * (wanted[i] - given[i]);
      }
    }
  }
  return lost;
}

}  // namespace bitwright
