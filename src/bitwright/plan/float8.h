/// The 8-bit floats of E4M3. Their codes here count the steps from zero, so that they are ordered as integers are.
#pragma once

#include <cstdint>
#include <vector>

#include "bitwright/core/tensor.h"

namespace bitwright {

constexpr std::int32_t last_float8_code = 126;
constexpr float largest_float8 = 448;

/// Rounds half to even, and saturates.
std::int32_t nearest_float8_code(float value);
float value_of_float8_code(std::int32_t code);

Tensor float8_tensor(Shape shape, const std::vector<std::int32_t>& codes);
std::vector<std::int32_t> float8_codes(const Tensor& tensor);

}  // namespace bitwright
