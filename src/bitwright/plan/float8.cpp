#include "bitwright/plan/float8.h"

#include <algorithm>
#include <cmath>

namespace bitwright {
namespace {

/// Each power of two has this many steps. Those below the least normal one are as fine as its own.
constexpr int steps = 8;
constexpr int least_exponent = -6;
constexpr int sign_bit = 0x80;

}  // namespace

std::int32_t nearest_float8_code(float value) {
  const float size = std::fmin(std::abs(value), largest_float8);
  const int exponent = std::max(std::ilogb(size), least_exponent);
  const auto code = static_cast<std::int32_t>(std::nearbyint(std::ldexp(size, -exponent) * steps)) +
                    (exponent - least_exponent) * steps;
  return value < 0 ? -code : code;
}

float value_of_float8_code(std::int32_t code) {
  const int binade = std::max(std::abs(code) / steps - 1, 0);
  const float size = std::ldexp(static_cast<float>(std::abs(code) - binade * steps) / steps, binade + least_exponent);
  return code < 0 ? -size : size;
}

Tensor float8_tensor(Shape shape, const std::vector<std::int32_t>& codes) {
  std::string bytes;
  for (const std::int32_t code : codes) bytes += static_cast<char>(code < 0 ? sign_bit - code : code);
  return {ElemType::float8, std::move(shape), Bytes::adopt(std::move(bytes))};
}

std::vector<std::int32_t> float8_codes(const Tensor& tensor) {
  return transformed(tensor.bytes(), [](char byte) -> std::int32_t {
    const int bits = static_cast<unsigned char>(byte);
    return bits < sign_bit ? bits : sign_bit - bits;
  });
}

}  // namespace bitwright
