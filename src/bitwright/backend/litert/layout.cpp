#include "bitwright/backend/litert/layout.h"

#include <algorithm>
#include <numeric>

namespace bitwright::litert {

Ints plain_order(std::size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Ints permuted(const Ints& list, const Ints& order) {
  return transformed(order, [&](std::int64_t axis) { return list.at(axis); });
}

Layout::Layout(const Shape& shape, const Ints& order) : axes_(shape.size()) {
  std::int64_t stride = 1;
  for (const std::int64_t axis : order | std::views::reverse) {
    if (shape[axis] > 1) axes_[axis] = {{shape[axis], stride}};
    stride *= shape[axis];
  }
}

Shape Layout::shape() const {
  return transformed(axes_, [](const Factors& axis) { return element_count(transformed(axis, &Factor::size)); });
}

Layout Layout::transposed(const Ints& permutation) const {
  Layout moved;
  moved.axes_ = transformed(permutation, [&](std::int64_t axis) { return axes_.at(axis); });
  return moved;
}

Layout::Factors Layout::factors(const Ints& order) const {
  Factors joined;
  for (const std::int64_t axis : order) {
    for (const Factor& factor : axes_.at(axis)) {
      if (!joined.empty() && joined.back().stride == factor.size * factor.stride)
        joined.back() = {joined.back().size * factor.size, factor.stride};
      else
        joined.push_back(factor);
    }
  }
  return joined;
}

std::optional<Layout> Layout::reshaped(const Shape& shape) const {
  Factors left = factors(plain_order(axes_.size()));
  auto next = left.begin();
  Layout regrouped;
  for (std::int64_t extent : shape) {
    Factors& axis = regrouped.axes_.emplace_back();
    while (extent > 1) {
      if (next == left.end() || std::max(extent, next->size) % std::min(extent, next->size) != 0) return std::nullopt;
      const std::int64_t taken = std::min(extent, next->size);
      next->size /= taken;
      extent /= taken;
      axis.push_back({taken, next->stride * next->size});
      if (next->size == 1) ++next;
    }
  }
  return regrouped;
}

Ints Layout::order(const Shape& stored) const {
  Ints units;
  Ints others;
  for (const std::int64_t axis : plain_order(axes_.size())) (axes_[axis].empty() ? units : others).push_back(axis);
  std::ranges::stable_sort(others, std::greater(), [&](std::int64_t axis) { return axes_[axis][0].stride; });
  // Axes of extent 1 can go anywhere, and the tensor needs no Reshape if they go where it has them.
  if (stored.size() == axes_.size() && std::ranges::count(stored, 1) == std::ssize(units)) {
    auto unit = units.begin();
    auto other = others.begin();
    Ints order = transformed(stored, [&](std::int64_t extent) { return extent == 1 ? *unit++ : *other++; });
    if (permuted(shape(), order) == stored) return order;
  }
  if (std::ranges::is_sorted(others)) return plain_order(axes_.size());
  if (axes_.size() == 4 && factors(channels_last()).size() == 1) return channels_last();
  units.insert(units.end(), others.begin(), others.end());
  return units;
}

Ints Layout::sort_axis(std::int64_t axis) {
  Factors& own = axes_.at(axis);
  const Shape sizes = transformed(own, &Factor::size);
  Ints order = plain_order(own.size());
  std::ranges::sort(order, std::greater(), [&](std::int64_t i) { return own[i].stride; });
  own = transformed(order, [&](std::int64_t i) { return own[i]; });
  const Tensor positions = bitwright::transposed({sizes, plain_order(element_count(sizes))}, order);
  return {positions.values<std::int64_t>().begin(), positions.values<std::int64_t>().end()};
}

}  // namespace bitwright::litert
