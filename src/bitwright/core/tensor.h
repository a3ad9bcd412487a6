/// Immutable arrays whose copies share storage.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "bitwright/core/elem_type.h"
#include "bitwright/core/lists.h"

namespace bitwright {

using Ints = std::vector<std::int64_t>;
using Shape = Ints;

/// Throws `Error` for a negative extent or more than 2^40 elements.
std::int64_t element_count(std::span<const std::int64_t> shape);

/// The bytes that a tensor of this type and shape takes; 0 where the type has no known width.
std::size_t byte_count(ElemType type, const Shape& shape);

std::string to_string(const Shape& shape);

/// Read-only memory, and whatever keeps it alive.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::string_view view;

  static Bytes adopt(std::string content);
};

/// Says that these are about to be read. Every so often, the pages of large mapped files are handed back, so that a
/// walk over a large model keeps little of it resident.
void note_read(std::string_view bytes);

template <class T>
constexpr ElemType elem_type_of() {
  if constexpr (std::is_same_v<T, float>) return ElemType::float32;
  if constexpr (std::is_same_v<T, double>) return ElemType::float64;
  if constexpr (std::is_same_v<T, std::uint8_t>) return ElemType::uint8;
  if constexpr (std::is_same_v<T, std::int8_t>) return ElemType::int8;
  if constexpr (std::is_same_v<T, std::int32_t>) return ElemType::int32;
  if constexpr (std::is_same_v<T, std::int64_t>) return ElemType::int64;
  return ElemType::undefined;
}

/// A row-major, little-endian array.
class Tensor {
 public:
  Tensor() = default;
  /// Throws `Error` if the bytes are not what the type and shape need.
  Tensor(ElemType type, Shape shape, Bytes bytes);
  Tensor(Shape shape, std::vector<std::string> strings);

  template <class T>
  Tensor(Shape shape, std::vector<T> values) : Tensor(elem_type_of<T>(), std::move(shape), own(std::move(values))) {}

  template <class T>
  static Tensor scalar(T value) {
    return {Shape{}, std::vector<T>{value}};
  }

  template <class T>
  static Tensor list(std::vector<T> values) {
    const auto size = static_cast<std::int64_t>(values.size());
    return {Shape{size}, std::move(values)};
  }

  ElemType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t size() const { return element_count(shape_); }
  std::string_view bytes() const {
    note_read(bytes_.view);
    return bytes_.view;
  }
  std::span<const std::string> strings() const;

  template <class T>
  std::span<const T> values() const {
    require_type(elem_type_of<T>());
    return {reinterpret_cast<const T*>(bytes().data()), bytes_.view.size() / sizeof(T)};
  }

  [[nodiscard]] Tensor reshaped(Shape shape) const;
  /// Rows `begin` to `end` of axis 0, without a copy.
  [[nodiscard]] Tensor rows(std::int64_t begin, std::int64_t end) const;

  bool operator==(const Tensor& other) const;

 private:
  template <class T>
  static Bytes own(std::vector<T> values) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return {owner, {reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(T)}};
  }

  void require_type(ElemType type) const;

  ElemType type_ = ElemType::undefined;
  Shape shape_;
  Bytes bytes_;
};

/// A tensor seen as [outer, channels, inner] around one axis.
struct AxisSplit {
  std::size_t outer = 1;
  std::size_t channels = 1;
  std::size_t inner = 1;

  AxisSplit() = default;
  /// A negative axis counts from the end.
  AxisSplit(std::span<const std::int64_t> shape, int axis);

  /// Calls `visit(index, channel)` for every element, in storage order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    std::size_t index = 0;
    for (std::size_t block = 0; block < outer; ++block) {
      for (std::size_t channel = 0; channel < channels; ++channel) {
        for (std::size_t i = 0; i < inner; ++i) visit(index++, channel);
      }
    }
  }
};

/// Axis i of the result is axis `order[i]` of `tensor`.
Tensor transposed(const Tensor& tensor, const Ints& order);

/// The shape that both broadcast to, if there is one.
std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b);

/// `shape` must be one that the tensor broadcasts to.
Tensor broadcast_to(const Tensor& tensor, const Shape& shape);

/// Joins tensors along axis 0. Throws `Error` if their other axes differ.
Tensor concatenated(std::span<const Tensor> parts);

}  // namespace bitwright
