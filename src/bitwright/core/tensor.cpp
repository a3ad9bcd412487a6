#include "bitwright/core/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

template <class Element>
void copy_with_strides(const char* source, char* target, const Shape& shape, const Ints& strides) {
  const std::int64_t run = shape.empty() ? 1 : shape.back();
  const std::int64_t step = shape.empty() ? 0 : strides.back();
  const std::int64_t size = element_count(shape);
  Ints position(shape.size());
  for (std::int64_t done = 0, from = 0; done < size; done += run) {
    for (std::int64_t i = 0; i < run; ++i)
      std::memcpy(target + (done + i) * sizeof(Element), source + (from + i * step) * sizeof(Element), sizeof(Element));
    for (std::int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
      from += strides[axis];
      if (++position[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
}

Tensor strided_copy(const Tensor& tensor, const Shape& shape, const Ints& strides) {
  if (tensor.type() == ElemType::string) {
    Ints positions(tensor.size());
    std::iota(positions.begin(), positions.end(), 0);
    const Tensor moved = strided_copy({tensor.shape(), std::move(positions)}, shape, strides);
    std::vector<std::string> strings;
    for (const std::int64_t position : moved.values<std::int64_t>()) strings.push_back(tensor.strings()[position]);
    return {shape, std::move(strings)};
  }
  const int bits = bit_width(tensor.type());
  if (bits < 8) throw std::logic_error("only whole bytes can be moved");
  const auto copy = bits == 8    ? copy_with_strides<std::uint8_t>
                    : bits == 16 ? copy_with_strides<std::uint16_t>
                    : bits == 32 ? copy_with_strides<std::uint32_t>
                    : bits == 64 ? copy_with_strides<std::uint64_t>
                                 : copy_with_strides<__uint128_t>;
  std::string result(byte_count(tensor.type(), shape), '\0');
  copy(std::to_address(tensor.bytes().begin()), result.data(), shape, strides);
  return {tensor.type(), shape, Bytes::adopt(std::move(result))};
}

}  // namespace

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
  Shape shape;
  Ints strides;
  for (const auto axis : order) {
    shape.push_back(tensor.shape().at(axis));
    strides.push_back(element_count(std::span(tensor.shape()).subspan(axis + 1)));
  }
  return strided_copy(tensor, shape, strides);
}

std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape shape = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    std::int64_t& extent = shape[a.size() - b.size() + axis];
    if (extent != 1 && b[axis] != 1 && extent != b[axis]) return std::nullopt;
    if (extent == 1) extent = b[axis];
  }
  return shape;
}

Tensor broadcast_to(const Tensor& tensor, const Shape& shape) {
  if (broadcast_shape(tensor.shape(), shape) != shape) throw std::logic_error("a tensor does not broadcast");
  if (tensor.size() == element_count(shape)) return tensor.reshaped(shape);
  Ints strides(shape.size() - tensor.rank());
  for (int axis = 0; axis < tensor.rank(); ++axis)
    strides.push_back(tensor.shape()[axis] == 1 ? 0 : element_count(std::span(tensor.shape()).subspan(axis + 1)));
  return strided_copy(tensor, shape, strides);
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
