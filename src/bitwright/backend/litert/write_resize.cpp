#include <algorithm>
#include <cmath>

#include "bitwright/backend/litert/writer.h"
#include "bitwright/core/convert.h"

namespace bitwright::litert {
namespace {

/// Returns the position in the input at which each element of the result is sampled.
std::vector<float> sampled_positions(const std::string& mode, std::int64_t from, std::int64_t to, float scale) {
  return transformed(std::views::iota(std::int64_t{0}, to), [&](std::int64_t index) {
    const auto i = static_cast<float>(index);
    if (mode == "asymmetric") return i / scale;
    if (to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel")) return 0.0F;
    if (mode == "align_corners") return i * static_cast<float>(from - 1) / static_cast<float>(to - 1);
    require(mode == "half_pixel" || mode == "pytorch_half_pixel", "it has unusual coordinates");
    return (i + 0.5F) / scale - 0.5F;
  });
}

/// Returns those positions within the input, and rounded unless `rounding` is empty.
std::vector<float> settled(std::vector<float> positions, std::int64_t extent, const std::string& rounding) {
  for (float& position : positions) {
    if (rounding == "floor" || rounding == "round_prefer_ceil")
      position = std::floor(position + (rounding == "floor" ? 0 : 0.5F));
    if (rounding == "ceil" || rounding == "round_prefer_floor")
      position = std::ceil(position - (rounding == "ceil" ? 0 : 0.5F));
    position = std::clamp(position, 0.0F, static_cast<float>(extent - 1));
  }
  return positions;
}

/// This is a Resize of an image whose channels are last.
struct Resizing {
  Shape from;
  Shape to;
  bool is_linear;
  std::vector<std::vector<float>> positions;

  /// Returns true if TFLite's kernel samples the same positions with those coordinates.
  bool is_like(const std::string& coordinates) const {
    const char* rounding = is_linear ? "" : coordinates == "asymmetric" ? "floor" : "round_prefer_ceil";
    return std::ranges::all_of(plain_order(4), [&](std::int64_t axis) {
      const float scale = static_cast<float>(to[axis]) / static_cast<float>(from[axis]);
      return (axis == 1 || axis == 2 || from[axis] == to[axis]) &&
             std::ranges::equal(
                 positions[axis],
                 settled(sampled_positions(coordinates, from[axis], to[axis], scale), from[axis], rounding),
                 [](float a, float b) { return std::abs(a - b) < 1e-3F; });
    });
  }
};

std::vector<float> scales_of(const Writer& writer, const Shape& from, const Shape& to) {
  const Node& node = writer.node();
  std::vector<float> scales;
  for (std::size_t axis = 0; axis < from.size(); ++axis)
    scales.push_back(static_cast<float>(to[axis]) / static_cast<float>(from[axis]));
  if (const Tensor* given = writer.model.constant(node.input(2)); given && given->size() > 0) {
    const Ints axes = node.get("axes", plain_order(from.size()));
    for (std::size_t i = 0; i < axes.size(); ++i)
      scales.at(axes[i] + (axes[i] < 0 ? std::ssize(from) : 0)) = to_vector<float>(*given).at(i);
  }
  return scales;
}

}  // namespace

void write_resize(Writer& writer) {
  const Node& node = writer.node();
  const auto mode = node.get<std::string>("mode", "nearest");
  Shape from = writer.shape(0);
  Shape to = writer.result_shape();
  require((from.size() == 3 || from.size() == 4) && mode != "cubic" && node.get_int("antialias") == 0 &&
              node.get<std::string>("keep_aspect_ratio_policy", "stretch") == "stretch",
          "it is cubic, antialiases, keeps an aspect ratio or has other than one or two spatial axes");
  std::vector<float> scales = scales_of(writer, from, to);
  if (from.size() == 3) {
    for (Shape* shape : {&from, &to}) shape->insert(shape->begin() + 2, 1);
    scales.insert(scales.begin() + 2, 1);
  }
  // A model may have its channels last already.
  const Ints order = from[1] != to[1] && from[3] == to[3] ? plain_order(4) : channels_last();
  Resizing resizing{permuted(from, order), permuted(to, order), mode == "linear"};
  for (const std::int64_t axis : order)
    resizing.positions.push_back(
        settled(sampled_positions(node.get<std::string>("coordinate_transformation_mode", "half_pixel"), from[axis],
                                  to[axis], scales[axis]),
                from[axis], resizing.is_linear ? "" : node.get<std::string>("nearest_mode", "round_prefer_floor")));
  Builder& out = writer.out;
  int tensor = writer.arranged(writer.reshaped(writer.operand(0), from), order);
  constexpr auto kinds = std::to_array({"asymmetric", "half_pixel", "align_corners"});
  if (const auto kind =
          std::ranges::find_if(kinds, [&](const char* own) { return resizing.is_like(own); }) - kinds.begin();
      kind < std::ssize(kinds)) {
    tensor = out.add(resizing.is_linear ? Op::RESIZE_BILINEAR : Op::RESIZE_NEAREST_NEIGHBOR,
                     {tensor, out.add_list({resizing.to[1], resizing.to[2]})}, resizing.to, out[tensor].coding,
                     resizing.is_linear ? options_of(schema::ResizeBilinearOptionsT{{}, kind == 2, kind == 1})
                                        : options_of(schema::ResizeNearestNeighborOptionsT{{}, kind == 2, kind == 1}));
  } else {
    require(!resizing.is_linear, "its scales are not the ratios of its extents");
    for (int axis = 0; axis < 4; ++axis)
      tensor = gathered(out, tensor, axis, Ints(resizing.positions[axis].begin(), resizing.positions[axis].end()));
  }
  writer.give(writer.reshaped(operand_of(tensor, to, order), writer.result_shape()));
}

}  // namespace bitwright::litert
