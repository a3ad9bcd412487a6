#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

/// This is one axis of a pool.
struct Windows {
  std::int64_t extent;
  std::int64_t size;
  std::int64_t stride;
  std::int64_t before;
  std::int64_t after;

  std::int64_t count(bool rounds_up) const {
    const std::int64_t all = (extent + before + after - size + (rounds_up ? stride - 1 : 0)) / stride + 1;
    // No window starts in the padding at the end.
    return rounds_up && (all - 1) * stride >= extent + before ? all - 1 : all;
  }

  /// Returns how many positions of that window the pool divides by.
  std::int64_t counted(std::int64_t window, bool with_padding) const {
    const std::int64_t start = window * stride - before;
    return with_padding ? std::min(start + size, extent + after) - start
                        : std::min(start + size, extent) - std::max<std::int64_t>(start, 0);
  }
};

Rewrite match_expand_pool_padding(const Rewriter& rewriter, NodeId id) {
  constexpr int first_opset_with_pads_input = 11;
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const ElemType type = model[node.output()].type.elem;
  if (!has_overhanging_windows(model, node) || !is_float(type) || model.opset() < first_opset_with_pads_input)
    return no_match;
  if (node.attributes.contains("dilations") || node.get<std::string>("auto_pad", "NOTSET") != "NOTSET")
    return Decline{"it has dilations, or works out its own padding"};
  const Ints kernel = node.get("kernel_shape", Ints{});
  const std::size_t axes = kernel.size();
  Ints own = node.get("pads", Ints{});
  Ints strides = node.get("strides", Ints{});
  own.resize(2 * axes);
  strides.resize(axes, 1);
  Ints pads(2 * (axes + 2));
  Shape shape;
  std::vector<float> factors{1};
  for (std::size_t i = 0; i < axes; ++i) {
    const auto extent = extent_of(model, node.input(0), static_cast<std::int64_t>(i) + 2);
    if (!extent) return Decline{"the extents of its input are not fixed"};
    const Windows windows{*extent, kernel[i], strides[i], own[i], own[i + axes]};
    if (strides[i] < 1 || std::max(windows.before, windows.after) >= kernel[i] ||
        *extent + windows.before + windows.after < kernel[i])
      return Decline{"a window is larger than its input, or holds only padding"};
    const std::int64_t count = shape.emplace_back(windows.count(node.get_int("ceil_mode") != 0));
    pads[i + 2] = windows.before;
    pads[i + axes + 4] = std::max<std::int64_t>((count - 1) * strides[i] + kernel[i] - *extent - windows.before, 0);
    for (const float outer : std::exchange(factors, {})) {
      for (std::int64_t window = 0; window < count; ++window)
        factors.push_back(outer * static_cast<float>(kernel[i]) /
                          static_cast<float>(windows.counted(window, node.get_int("count_include_pad") != 0)));
    }
  }
  Change change(model);
  const ValueId padded = change.add("Pad", {node.input(0), change.add_constant("pads", Tensor::list(pads))}, {}, id);
  const ValueId means = change.add("AveragePool", {padded}, {{"kernel_shape", kernel}, {"strides", strides}}, id);
  const ValueId scale = change.add_constant("window_factors", convert({shape, std::move(factors)}, type));
  change.replace(node.output(), change.add("Mul", {means, scale}, {}, id));
  return change;
}

}  // namespace

Pass expand_pool_padding() {
  return {.name = "expand-pool-padding",
          .description = "Writes an AveragePool whose windows overhang as a Pad, a plain pool and a Mul",
          .run = at_each({"AveragePool"}, match_expand_pool_padding),
          .groups = {}};
}

}  // namespace bitwright
