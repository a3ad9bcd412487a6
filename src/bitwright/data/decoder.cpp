#include "bitwright/data/decoder.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "bitwright/core/convert.h"

namespace bitwright {
namespace {

bool holds_tokens(const Port& input) {
  return input.name == token_input && input.type.dims && input.type.dims->size() == 2;
}

}  // namespace

Tensor empty_cache(const ValueType& type, std::int64_t batch) {
  Shape shape;
  if (type.dims) std::ranges::transform(*type.dims, back_inserter(shape), &Dim::size);
  *std::ranges::find(shape.rbegin(), shape.rend(), -1) = 0;
  std::ranges::replace(shape, -1, batch);
  return {type.elem, shape, Bytes::adopt({})};
}

bool is_cache(const Port& input) {
  if (!input.name.starts_with("past") || !input.type.dims || input.type.dims->size() < 3) return false;
  const auto free = std::ranges::count_if(*input.type.dims, [](const Dim& dim) { return !dim.fixed(); });
  return is_float(input.type.elem) && (free == 1 ? input.type.dims->front().fixed() : free == 2);
}

bool is_position_input(std::string_view name) {
  constexpr std::array names{"attention_mask", "position_ids", "cache_position", "use_cache_branch"};
  return std::ranges::count(names, name) > 0;
}

bool follows_from_tokens(const Port& input, std::span<const Port> inputs) {
  return (is_cache(input) || is_position_input(input.name)) && std::ranges::any_of(inputs, is_cache) &&
         std::ranges::any_of(inputs, holds_tokens);
}

Tensor following_tokens(const Port& input, const Shape& tokens, std::int64_t seen) {
  if (is_cache(input)) return empty_cache(input.type, tokens[0]);
  if (input.name == "use_cache_branch") return convert(Tensor::list(Ints{seen > 0 ? 1 : 0}), input.type.elem);
  const bool is_mask = input.name == "attention_mask";
  Ints row(tokens[1] + (is_mask ? seen : 0), 1);
  if (!is_mask) std::iota(row.begin(), row.end(), seen);
  const Tensor list = convert(Tensor::list(row), input.type.elem);
  return input.name == "cache_position" ? list : broadcast_to(list, {tokens[0], std::ssize(row)});
}

}  // namespace bitwright
