#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/onnx/infer_node.h"

namespace bitwright {
namespace {

/// Calls `holds(axis, input extent, inferred extent)` for each fixed extent, and forgets those for which it is false.
template <class Holds>
void keep_extents(const Model& model, const Node& node, std::vector<Dim>& dims, const Holds& holds) {
  for (std::int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    const std::int64_t input = extent_of(model, node.input(0), axis).value_or(-1);
    if (dims[axis].fixed() && !holds(axis, input, dims[axis].size)) dims[axis] = {};
  }
}

/// Of a convolution or a pool, along one axis of its input.
struct WindowAxis {
  WindowAxis(const Node& node, std::int64_t axis) {
    const auto at = [&](std::string_view name, std::int64_t position, std::int64_t otherwise) {
      const Ints values = node.get(name, Ints{});
      return position < std::ssize(values) ? values[position] : otherwise;
    };
    stride = std::max<std::int64_t>(at("strides", axis - 2, 1), 1);
    dilation = at("dilations", axis - 2, 1);
    span = (at("kernel_shape", axis - 2, 1) - 1) * dilation + 1;
    before = at("pads", axis - 2, 0);
    after = at("pads", axis - 2 + std::ssize(node.get("pads", Ints{})) / 2, 0);
  }

  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t span;
  std::int64_t before;
  std::int64_t after;
};

/// The runtime pads SAME for a window without its dilations, and only newer releases drop a last window that starts
/// past the input.
bool pool_extent_holds(const Node& node, std::int64_t axis, std::int64_t input, std::int64_t inferred) {
  const WindowAxis window(node, axis);
  if (node.get("auto_pad", std::string()).starts_with("SAME"))
    return window.dilation == 1 && inferred == (input + window.stride - 1) / window.stride;
  const std::int64_t room = input + window.before + window.after - window.span;
  if (node.get_int("ceil_mode") == 0) return room >= 0;
  return room >= 0 && inferred == (room + window.stride - 1) / window.stride + 1 &&
         (inferred - 1) * window.stride < input + window.before;
}

/// The runtime multiplies in single precision, so that 20 times 0.7 is 14 and not 13.
void check_resize(const Model& model, const Node& node, std::vector<Dim>& dims) {
  if (node.get<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch") {
    for (const std::int64_t axis : node.get("axes", Ints{})) dims.at(axis < 0 ? axis + std::ssize(dims) : axis) = {};
    if (!node.find<Ints>("axes")) std::ranges::fill(dims, Dim{});
    return;
  }
  const Tensor* stored = model.constant(node.input(model.opset() < 11 ? 1 : 2));
  const std::vector<float> scales = stored ? to_vector<float>(*stored) : node.get("scales", std::vector<float>{});
  const Ints axes = node.get("axes", Ints{});
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const std::int64_t given = i < axes.size() ? axes[i] : static_cast<std::int64_t>(i);
    Dim& dim = dims.at(given < 0 ? given + std::ssize(dims) : given);
    const auto input = extent_of(model, node.input(0), given);
    if (input && static_cast<double>(dim.size) != std::trunc(static_cast<float>(*input) * scales[i])) dim = {};
  }
}

void check_slice(const Model& model, const Node& node, std::vector<Dim>& dims) {
  for (const Cut& cut : cuts_of(model, node).value_or(std::vector<Cut>{})) {
    const auto input = extent_of(model, node.input(0), cut.axis);
    if (input && dims.at(cut.axis).size != positions_of(cut, *input).count) dims.at(cut.axis) = {};
  }
}

/// The runtime takes an empty list of axes for none, and negative axes in every opset.
bool has_disputed_rank(const Model& model, const Node& node) {
  if (!node.is("Squeeze") && !node.is("Unsqueeze")) return false;
  const Ints axes = integer_parameter(model, node, "axes", 1).value_or(Ints{0});
  if (axes.empty()) return node.input(1) != ValueId::none || node.attributes.contains("axes");
  return model.opset() < 11 && std::ranges::min(axes) < 0;
}

}  // namespace

ValueType without_disputed_extents(const Model& model, const Node& node, ValueType inferred) {
  if (!inferred.dims || has_disputed_rank(model, node)) return {inferred.elem};
  std::vector<Dim>& dims = *inferred.dims;
  if (node.is("MaxPool") || node.is("AveragePool") || node.is("LpPool")) {
    keep_extents(model, node, dims, [&](std::int64_t axis, std::int64_t input, std::int64_t extent) {
      return axis < 2 || pool_extent_holds(node, axis, input, extent);
    });
  } else if (node.is("ConvTranspose") && node.get("auto_pad", std::string()).starts_with("SAME")) {
    keep_extents(model, node, dims, [&](std::int64_t axis, std::int64_t input, std::int64_t extent) {
      return axis < 2 || node.attributes.contains("output_shape") || extent == input * WindowAxis(node, axis).stride;
    });
  } else if (node.is("Resize") || node.is("Upsample")) {
    check_resize(model, node, dims);
  } else if (node.is("Slice")) {
    check_slice(model, node, dims);
  } else if (node.is("STFT") && !node.attributes.contains("onesided") && dims.size() > 2) {
    // The default is one side, and libonnx infers both.
    dims[2] = {};
  }
  return inferred;
}

}  // namespace bitwright
