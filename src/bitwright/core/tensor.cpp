#include "bitwright/core/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "bitwright/core/error.h"

namespace bitwright {

std::int64_t element_count(std::span<const std::int64_t> shape) {
  constexpr std::int64_t most_elements = std::int64_t{1} << 40;
  std::int64_t count = 1;
  for (const auto extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count) || count > most_elements) {
      fail("the shape [{}] is negative or beyond the limit of 2^40 elements", fmt::join(shape, ","));
    }
  }
  return count;
}

std::size_t byte_count(ElemType type, const Shape& shape) { return (element_count(shape) * bit_width(type) + 7) / 8; }

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

Bytes Bytes::adopt(std::string content) {
  const auto owner = std::make_shared<const std::string>(std::move(content));
  return {owner, *owner};
}

Tensor::Tensor(ElemType type, Shape shape, Bytes bytes)
    : type_(type), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  const std::size_t needed = byte_count(type_, shape_);
  if (bit_width(type_) != 0 && bytes_.view.size() != needed) {
    fail("{}{} needs {} bytes, but {} are there", to_string(type_), to_string(shape_), needed, bytes_.view.size());
  }
  // External data may start at any offset.
  const auto alignment = static_cast<std::uintptr_t>(std::clamp(bit_width(type_) / 8, 1, 8));
  if (reinterpret_cast<std::uintptr_t>(bytes_.view.data()) % alignment != 0) {
    bytes_ = Bytes::adopt(std::string(bytes_.view));
  }
}

Tensor::Tensor(Shape shape, std::vector<std::string> strings) : type_(ElemType::string), shape_(std::move(shape)) {
  if (std::ssize(strings) != size()) {
    fail("string{} needs {} strings, but {} are there", to_string(shape_), size(), strings.size());
  }
  bytes_.owner = std::make_shared<const std::vector<std::string>>(std::move(strings));
}

std::span<const std::string> Tensor::strings() const {
  if (type_ != ElemType::string) return {};
  return *static_cast<const std::vector<std::string>*>(bytes_.owner.get());
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size()) throw std::logic_error("a reshape changes the number of elements");
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::rows(std::int64_t begin, std::int64_t end) const {
  if (begin == 0 && end == shape_.at(0)) return *this;
  Shape shape = shape_;
  shape[0] = 1;
  const std::int64_t row_size = element_count(shape);
  const std::size_t row_bytes = byte_count(type_, shape);
  shape[0] = end - begin;
  if (type_ == ElemType::string) {
    const auto part = strings().subspan(begin * row_size, (end - begin) * row_size);
    return {shape, std::vector<std::string>(part.begin(), part.end())};
  }
  return {type_, shape, {bytes_.owner, bytes_.view.substr(begin * row_bytes, (end - begin) * row_bytes)}};
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ && shape_ == other.shape_ && bytes() == other.bytes() &&
         std::ranges::equal(strings(), other.strings());
}

void Tensor::require_type(ElemType type) const {
  if (type != type_) throw std::logic_error("a " + to_string(type_) + " tensor is read as " + to_string(type));
}

AxisSplit::AxisSplit(std::span<const std::int64_t> shape, int axis) {
  const std::int64_t position = axis < 0 ? axis + std::ssize(shape) : axis;
  if (position < 0 || position >= std::ssize(shape)) fail("[{}] has no axis {}", fmt::join(shape, ","), axis);
  outer = element_count(shape.first(position));
  channels = shape[position];
  inner = element_count(shape.subspan(position + 1));
}

Tensor transposed(const Tensor& tensor, const Ints& order) {
  const std::size_t width = bit_width(tensor.type()) / 8;
  Shape shape;
  Ints strides;
  for (const auto axis : order) {
    shape.push_back(tensor.shape().at(axis));
    strides.push_back(element_count(std::span(tensor.shape()).subspan(axis + 1)));
  }
  std::string result(tensor.bytes().size(), '\0');
  Ints position(order.size());
  std::int64_t source = 0;
  for (std::size_t target = 0; target < result.size(); target += width) {
    std::memcpy(&result[target], &tensor.bytes()[source * width], width);
    for (std::size_t axis = order.size(); axis-- > 0;) {
      source += strides[axis];
      if (++position[axis] < shape[axis]) break;
      source -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
  return {tensor.type(), shape, Bytes::adopt(std::move(result))};
}

Tensor concatenated(std::span<const Tensor> parts) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape();
  shape.at(0) = 0;
  std::string bytes;
  std::vector<std::string> strings;
  for (const Tensor& part : parts) {
    if (!std::ranges::equal(std::span(part.shape()).subspan(1), std::span(shape).subspan(1))) {
      fail("shapes {} and {} cannot be stacked", to_string(parts[0].shape()), to_string(part.shape()));
    }
    shape[0] += part.shape()[0];
    bytes += part.bytes();
    strings.insert(strings.end(), part.strings().begin(), part.strings().end());
  }
  if (parts[0].type() == ElemType::string) return {shape, std::move(strings)};
  return {parts[0].type(), shape, Bytes::adopt(std::move(bytes))};
}

}  // namespace bitwright
