#include "bitwright/core/convert.h"

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "bitwright/core/error.h"
#include "bitwright/core/kernels.h"

namespace bitwright {
namespace {

template <class Visit>
void visit_numeric(ElemType type, const Visit& visit) {
  switch (type) {
    case ElemType::float32: return visit(float{});
    case ElemType::float64: return visit(double{});
    case ElemType::float16: return visit(hwy::float16_t{});
    case ElemType::bfloat16: return visit(hwy::bfloat16_t{});
    case ElemType::boolean:
    case ElemType::uint8: return visit(std::uint8_t{});
    case ElemType::int8: return visit(std::int8_t{});
    case ElemType::uint16: return visit(std::uint16_t{});
    case ElemType::int16: return visit(std::int16_t{});
    case ElemType::uint32: return visit(std::uint32_t{});
    case ElemType::int32: return visit(std::int32_t{});
    case ElemType::uint64: return visit(std::uint64_t{});
    case ElemType::int64: return visit(std::int64_t{});
    default: fail("{} is not a numeric type", to_string(type));
  }
}

template <class T>
T element_at(std::string_view bytes, std::size_t index) {
  T value{};
  std::memcpy(static_cast<void*>(&value), &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

/// `Wide` holds every value of the source type: double for floats, a 128-bit integer for integers.
template <class To, class Wide>
bool narrow(Wide value, To& result) {
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (!(value >= static_cast<Wide>(Limits::min()) && value < static_cast<Wide>(Limits::max()) + 1)) return false;
    result = static_cast<To>(value);
    return static_cast<Wide>(result) == value;
  } else {
    const auto real = static_cast<double>(value);
    if (std::isfinite(real) && std::abs(real) > hwy::ConvertScalarTo<double>(hwy::HighestValue<To>())) return false;
    result = hwy::ConvertScalarTo<To>(real);
    // Highway's scalar half precision has no infinity or NaN.
    if constexpr (std::is_same_v<To, hwy::float16_t>) {
      if (std::isinf(real)) result = hwy::BitCastScalar<To>(static_cast<std::uint16_t>(real < 0 ? 0xfc00 : 0x7c00));
      if (std::isnan(real)) result = hwy::BitCastScalar<To>(std::uint16_t{0x7e00});
    }
    return true;
  }
}

template <class From>
double widen_float(From value) {
  if constexpr (std::is_same_v<From, hwy::float16_t>) {
    const auto bits = hwy::BitCastScalar<std::uint16_t>(value);
    if ((bits & 0x7fff) > 0x7c00) return std::numeric_limits<double>::quiet_NaN();
    if ((bits & 0x7fff) == 0x7c00) return (bits >> 15 == 0 ? 1 : -1) * std::numeric_limits<double>::infinity();
  }
  return hwy::ConvertScalarTo<double>(value);
}

/// Goes through blocks of `Wide`, so that the code grows with the number of types and not with its square.
template <class Wide>
Tensor convert_through(const Tensor& tensor, ElemType type) {
  const auto size = static_cast<std::size_t>(tensor.size());
  std::string result(byte_count(type, tensor.shape()), '\0');
  const std::string_view bytes = tensor.bytes();
  std::array<Wide, 1024> block{};
  for (std::size_t start = 0; start < size; start += block.size()) {
    const std::size_t count = std::min(block.size(), size - start);
    visit_numeric(tensor.type(), [&]<class From>(From) {
      for (std::size_t i = 0; i < count; ++i) {
        if constexpr (std::is_same_v<Wide, double>) {
          block[i] = widen_float(element_at<From>(bytes, start + i));
        } else if constexpr (std::is_integral_v<From>) {
          block[i] = +element_at<From>(bytes, start + i);
        }
      }
    });
    visit_numeric(type, [&]<class To>(To narrowed) {
      for (std::size_t i = 0; i < count; ++i) {
        if (!narrow(block[i], narrowed) || (type == ElemType::boolean && block[i] > 1)) {
          fail("the value {} does not fit in {}", static_cast<double>(block[i]), to_string(type));
        }
        std::memcpy(&result[(start + i) * sizeof(To)], &narrowed, sizeof(To));
      }
    });
  }
  return {type, tensor.shape(), Bytes::adopt(std::move(result))};
}

template <class Test>
bool any_float(const Tensor& tensor, const Test& test) {
  if (!is_float(tensor.type())) return false;
  if (tensor.type() == ElemType::float32 && summarize(tensor.values<float>()).non_finite == 0) return false;
  const Tensor wide = convert(tensor, ElemType::float64);
  return std::ranges::any_of(wide.values<double>(), test);
}

}  // namespace

Tensor convert(const Tensor& tensor, ElemType type) {
  if (tensor.type() == type) return tensor;
  if (!is_numeric(tensor.type()) || !is_numeric(type)) {
    fail("{} cannot be converted to {}", to_string(tensor.type()), to_string(type));
  }
  const bool fits_double = is_float(tensor.type()) || bit_width(tensor.type()) < 64;
  return fits_double ? convert_through<double>(tensor, type) : convert_through<__int128_t>(tensor, type);
}

std::optional<Tensor> try_convert(const Tensor& tensor, ElemType type) {
  try {
    return convert(tensor, type);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Bytes packed_codes(std::string_view codes, int bits) {
  std::string packed((codes.size() * bits + 7) / 8, '\0');
  const int mask = (1 << bits) - 1;
  for (std::size_t i = 0; i < codes.size(); ++i)
    packed[i * bits / 8] = static_cast<char>(packed[i * bits / 8] | (codes[i] & mask) << (i * bits % 8));
  return Bytes::adopt(std::move(packed));
}

Tensor to_int4(const Tensor& tensor) { return {ElemType::int4, tensor.shape(), packed_codes(tensor.bytes(), 4)}; }

Tensor from_int4(const Tensor& tensor) {
  const std::string_view packed = tensor.bytes();
  std::vector<std::int8_t> codes(tensor.size());
  for (std::size_t i = 0; i < codes.size(); ++i)
    codes[i] = static_cast<std::int8_t>((((packed[i / 2] >> (i % 2 * 4)) & 15) ^ 8) - 8);
  return {tensor.shape(), std::move(codes)};
}

bool has_nan(const Tensor& tensor) {
  return any_float(tensor, [](double value) { return std::isnan(value); });
}

bool all_finite(const Tensor& tensor) {
  return !any_float(tensor, [](double value) { return !std::isfinite(value); });
}

}  // namespace bitwright
