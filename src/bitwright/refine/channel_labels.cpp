#include <algorithm>
#include <set>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/refine/channel_groups.h"

namespace bitwright {
namespace {

constexpr std::int64_t most_labels = 1 << 22;

Tensor with_rank(const Tensor& labels, int rank) {
  Shape shape = labels.shape();
  shape.insert(shape.begin(), std::max(rank - labels.rank(), 0), 1);
  return labels.reshaped(shape);
}

Tensor stretched(const Tensor& labels, std::int64_t axis, std::int64_t extent) {
  Shape shape = labels.shape();
  shape[axis] = extent;
  return broadcast_to(labels, shape);
}

Tensor taken(const Tensor& labels, std::int64_t axis, const Ints& indices) {
  if (labels.shape()[axis] == 1) return labels;
  const AxisSplit split(labels.shape(), static_cast<int>(axis));
  std::vector<std::int32_t> values;
  for (std::size_t outer = 0; outer < split.outer; ++outer) {
    for (const std::int64_t index : indices) {
      const auto run =
          labels.values<std::int32_t>().subspan((outer * split.channels + index) * split.inner, split.inner);
      values.insert(values.end(), run.begin(), run.end());
    }
  }
  Shape shape = labels.shape();
  shape[axis] = std::ssize(indices);
  return {shape, std::move(values)};
}

Ints counting(std::int64_t first, std::int64_t count, std::int64_t step = 1) {
  Ints indices;
  for (std::int64_t i = 0; i < count; ++i) indices.push_back(first + i * step);
  return indices;
}

/// This shape has 1 for each free extent, and notes after how many fixed elements each of those comes.
struct Outline {
  Shape shape;
  std::set<std::int64_t> free_places;

  explicit Outline(const std::vector<Dim>& dims) {
    for (const Dim& dim : dims) {
      if (!dim.fixed()) free_places.insert(element_count(shape));
      shape.push_back(dim.fixed() ? dim.size : 1);
    }
  }
};

std::optional<Tensor> reshaped_labels(const Model& model, const Node& node, const Tensor& labels) {
  const auto& from = model[node.input(0)].type.dims;
  const auto& to = model[node.output()].type.dims;
  if (!from || !to) return std::nullopt;
  const Outline source(*from);
  const Outline target(*to);
  const std::int64_t size = element_count(source.shape);
  if (source.free_places != target.free_places || size != element_count(target.shape) || size == 0 ||
      size > most_labels || broadcast_shape(labels.shape(), source.shape) != source.shape)
    return std::nullopt;
  return broadcast_to(labels, source.shape).reshaped(target.shape);
}

std::optional<Tensor> joined_labels(const Model& model, const Node& node, const std::vector<Tensor>& inputs, int rank,
                                    std::int64_t axis) {
  std::optional<Shape> common = Shape(rank, 1);
  std::vector<Tensor> parts;
  Ints order = counting(0, rank);
  std::swap(order[0], order[axis]);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto extent = extent_of(model, node.inputs[i], axis);
    if (!extent || !common) return std::nullopt;
    Shape shape = parts.emplace_back(transposed(stretched(with_rank(inputs[i], rank), axis, *extent), order)).shape();
    shape[0] = 1;
    common = broadcast_shape(*common, shape);
  }
  if (!common || element_count(*common) * std::ssize(parts) * parts[0].shape()[0] > most_labels) return std::nullopt;
  for (Tensor& part : parts) {
    (*common)[0] = part.shape()[0];
    part = broadcast_to(part, *common);
  }
  return transposed(concatenated(parts), order);
}

std::optional<Tensor> sliced_labels(const Model& model, const Node& node, Tensor labels) {
  const auto cuts = cuts_of(model, node);
  if (!cuts) return std::nullopt;
  for (const Cut& cut : *cuts) {
    const auto [first, count] = positions_of(cut, labels.shape()[cut.axis]);
    labels = taken(labels, cut.axis, counting(first, count, cut.step));
  }
  return labels;
}

std::optional<Tensor> gathered_labels(const Model& model, const Node& node, const Tensor& labels, std::int64_t axis) {
  auto indices = integers_of(model, node.input(1));
  const int rank = rank_of(model, node.input(1)).value_or(2);
  const std::int64_t extent = labels.shape()[axis];
  if (!indices || rank > 1) return std::nullopt;
  for (std::int64_t& index : *indices) index = (index % extent + extent) % extent;
  const Tensor result = taken(labels, axis, *indices);
  Shape shape = result.shape();
  if (rank == 0) shape.erase(shape.begin() + axis);
  return result.reshaped(shape);
}

std::optional<std::vector<Tensor>> split_labels(const Model& model, const Node& node, const Tensor& labels,
                                                std::int64_t axis) {
  std::vector<Tensor> parts;
  std::int64_t first = 0;
  for (const ValueId output : node.outputs) {
    const auto extent = output == ValueId::none ? std::nullopt : extent_of(model, output, axis);
    if (labels.shape()[axis] > 1 && (!extent || first + *extent > labels.shape()[axis])) return std::nullopt;
    parts.push_back(taken(labels, axis, counting(first, extent.value_or(0))));
    first += extent.value_or(0);
  }
  return parts;
}

std::optional<Tensor> reduced_labels(const Model& model, const Node& node, const Tensor& labels) {
  const auto axes = integer_parameter(model, node, "axes", 1);
  if (!axes || axes->empty()) return std::nullopt;
  Shape kept;
  for (int axis = 0; axis < labels.rank(); ++axis) {
    const bool reduced = std::ranges::count(*axes, axis) + std::ranges::count(*axes, axis - labels.rank()) > 0;
    if (reduced && labels.shape()[axis] > 1) return std::nullopt;
    if (!reduced || node.get_int("keepdims", 1) != 0) kept.push_back(labels.shape()[axis]);
  }
  return labels.reshaped(kept);
}

/// Returns the labels if they are alike along each axis that the node mixes or adds elements along.
std::optional<Tensor> mixed_labels(const Model& model, const Node& node, const Tensor& labels) {
  const int rank = labels.rank();
  if (node.is("ReduceMean") || node.is("ReduceMax") || node.is("ReduceSum")) return reduced_labels(model, node, labels);
  if (rank < 3 || labels.size() != labels.shape()[1]) return std::nullopt;
  if (has(node, Trait::pools)) return labels;
  const bool keeps_channels = extent_of(model, node.output(), 1) == labels.size();
  const bool resizes = (node.is("Resize") || node.is("Upsample")) && node.get("extrapolation_value", 0.0F) == 0 &&
                       node.get("coordinate_transformation_mode", std::string()) != "tf_crop_and_resize";
  const auto pads =
      node.is("Pad") && node.inputs.size() <= 3 ? integer_parameter(model, node, "pads", 1) : std::nullopt;
  const bool pads_with_zeros = pads && pads->size() > 1 && (*pads)[1] == 0 && node.get("value", 0.0F) == 0 &&
                               (node.input(2) == ValueId::none || number_of(model, node.input(2)) == 0);
  return keeps_channels && (resizes || pads_with_zeros) ? std::optional(labels) : std::nullopt;
}

}  // namespace

Tensor compact_labels(const Tensor& labels) {
  Tensor compact = labels;
  for (int axis = 0; axis < labels.rank(); ++axis) {
    const Tensor first = taken(compact, axis, {0});
    if (broadcast_to(first, compact.shape()) == compact) compact = first;
  }
  const Shape& shape = compact.shape();
  return compact.reshaped({std::ranges::find_if(shape, [](std::int64_t extent) { return extent != 1; }), shape.end()});
}

std::optional<std::vector<Tensor>> moved_labels(const Model& model, const Node& node,
                                                const std::vector<Tensor>& inputs) {
  const int rank = rank_of(model, node.input(0)).value_or(has(node, Trait::pools) ? inputs[0].rank() + 1 : 0);
  const std::int64_t axis = node.get_int("axis") + (node.get_int("axis") < 0 ? rank : 0);
  if (axis < 0 || axis >= rank || std::ranges::any_of(inputs, [&](const Tensor& input) { return input.rank() > rank; }))
    return std::nullopt;
  const Tensor labels = with_rank(inputs[0], rank);
  if (node.is("Split")) return split_labels(model, node, labels, axis);
  const auto order = permutation_of(model, node);
  const std::optional<Tensor> result = order                        ? transposed(labels, *order)
                                       : has(node, Trait::reshapes) ? reshaped_labels(model, node, labels)
                                       : node.is("Concat")          ? joined_labels(model, node, inputs, rank, axis)
                                       : node.is("Slice")           ? sliced_labels(model, node, labels)
                                       : node.is("Gather")          ? gathered_labels(model, node, labels, axis)
                                                                    : mixed_labels(model, node, labels);
  return result && result->size() > 0 ? std::optional(std::vector{*result}) : std::nullopt;
}

}  // namespace bitwright
