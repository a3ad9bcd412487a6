#include "bitwright/graph/parameters.h"

#include <algorithm>
#include <numeric>

#include "bitwright/core/convert.h"

namespace bitwright {

std::optional<Ints> integers_of(const Model& model, ValueId id) {
  const Tensor* tensor = model.constant(id);
  if (!tensor || !is_numeric(tensor->type()) || is_float(tensor->type())) return std::nullopt;
  const auto whole = try_convert(*tensor, ElemType::int64);
  return whole ? std::optional(to_vector<std::int64_t>(*whole)) : std::nullopt;
}

std::optional<double> number_of(const Model& model, ValueId id) {
  const Tensor* tensor = model.constant(id);
  return tensor && is_float(tensor->type()) && tensor->size() == 1 ? std::optional(to_vector<double>(*tensor)[0])
                                                                   : std::nullopt;
}

std::optional<Ints> integer_parameter(const Model& model, const Node& node, std::string_view attribute, int slot) {
  return node.input(slot) == ValueId::none ? node.get(attribute, Ints{}) : integers_of(model, node.input(slot));
}

std::optional<int> rank_of(const Model& model, ValueId id) {
  const auto& dims = model[id].type.dims;
  return dims ? std::optional(static_cast<int>(dims->size())) : std::nullopt;
}

std::optional<std::int64_t> extent_of(const Model& model, ValueId id, std::int64_t axis) {
  const auto& dims = model[id].type.dims;
  if (!dims || axis < -std::ssize(*dims) || axis >= std::ssize(*dims)) return std::nullopt;
  const Dim& dim = (*dims)[axis < 0 ? axis + std::ssize(*dims) : axis];
  return dim.fixed() ? std::optional(dim.size) : std::nullopt;
}

std::optional<Ints> permutation_of(const Model& model, const Node& node) {
  if (!node.is("Transpose")) return std::nullopt;
  const Ints* given = node.find<Ints>("perm");
  const auto rank = rank_of(model, node.input(0));
  if (!given && !rank) return std::nullopt;
  Ints reversed(rank ? *rank : given->size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  if (!given) return reversed;
  return std::ranges::is_permutation(*given, reversed) ? std::optional(*given) : std::nullopt;
}

Ints inverse(const Ints& permutation) {
  Ints inverted(permutation.size());
  for (std::int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverted[permutation[axis]] = axis;
  return inverted;
}

std::optional<std::vector<Cut>> cuts_of(const Model& model, const Node& node) {
  if (!node.is("Slice")) return std::nullopt;
  const auto starts = integer_parameter(model, node, "starts", 1);
  const auto ends = integer_parameter(model, node, "ends", 2);
  const auto axes = integer_parameter(model, node, "axes", 3);
  const auto steps = integer_parameter(model, node, "steps", 4);
  if (!starts || !ends || !axes || !steps || ends->size() != starts->size()) return std::nullopt;
  const auto rank = rank_of(model, node.input(0));
  std::vector<Cut> cuts;
  for (std::int64_t i = 0; i < std::ssize(*starts); ++i) {
    Cut cut{i < std::ssize(*axes) ? (*axes)[i] : i, (*starts)[i], (*ends)[i], i < std::ssize(*steps) ? (*steps)[i] : 1};
    // The runtime takes the largest integer for the far end, whichever way the steps go.
    const bool is_open =
        cut.end == std::numeric_limits<std::int32_t>::max() || cut.end == std::numeric_limits<std::int64_t>::max();
    if (is_open && cut.step < 0) cut.end = std::numeric_limits<std::int64_t>::min();
    if (cut.axis < 0) cut.axis += rank.value_or(0);
    if (cut.step == 0 || (rank && (cut.axis < 0 || cut.axis >= *rank))) return std::nullopt;
    cuts.push_back(cut);
  }
  return cuts;
}

Positions positions_of(const Cut& cut, std::int64_t extent) {
  if (extent == 0) return {};
  const auto within = [&](std::int64_t index, std::int64_t least, std::int64_t most) {
    return std::clamp(index < 0 ? index + extent : index, least, most);
  };
  const bool forward = cut.step > 0;
  const std::int64_t first = within(cut.start, 0, forward ? extent : extent - 1);
  const std::int64_t span = forward ? within(cut.end, 0, extent) - first : first - within(cut.end, -1, extent - 1);
  return {first, span <= 0 ? 0 : 1 + std::abs((span - 1) / cut.step)};
}

std::optional<double> fill_of(const Model& model, const Node& pad) {
  return pad.input(2) == ValueId::none ? pad.get("value", 0.0F) : number_of(model, pad.input(2));
}

bool has_overhanging_windows(const Model& model, const Node& pool) {
  const Ints kernel = pool.get("kernel_shape", Ints{});
  Ints pads = pool.get("pads", Ints{});
  Ints strides = pool.get("strides", Ints{});
  pads.resize(2 * kernel.size());
  strides.resize(kernel.size(), 1);
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    const std::int64_t after = pads[i + kernel.size()];
    if (2 * std::max(pads[i], after) > kernel[i]) return true;
    if (pool.get_int("ceil_mode") == 0 || strides[i] <= 1) continue;
    const auto extent = extent_of(model, pool.input(0), static_cast<std::int64_t>(i) + 2);
    if (!extent || (*extent + pads[i] + after - kernel[i]) % strides[i] != 0) return true;
  }
  return false;
}

bool pads_input(const Model& model, const Node& node) {
  const auto any_above = [](const Ints& numbers, std::int64_t bound) {
    return std::ranges::any_of(numbers, [&](std::int64_t number) { return number > bound; });
  };
  if (node.is("ConvTranspose") || node.get_int("ceil_mode") != 0 || any_above(node.get("pads", Ints{}), 0)) return true;
  if (!node.get("auto_pad", std::string()).starts_with("SAME")) return false;
  const Tensor* weights = model.constant(node.input(1));
  return !weights || weights->rank() < 2 || any_above({weights->shape().begin() + 2, weights->shape().end()}, 1);
}

}  // namespace bitwright
