/// Raising an old model's opset. libonnx's own converter changes results and drops metadata, so it is not used.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bitwright/graph/model.h"

namespace bitwright {

/// The first opset with per-channel scales.
constexpr std::int64_t quantization_opset = 13;

constexpr std::int64_t first_opset_with_float8 = 19;
constexpr std::int64_t first_opset_with_4_bits = 21;

/// The newest that a model can be raised to.
constexpr std::int64_t newest_upgrade_opset = 21;

/// Why the model cannot be raised to `opset`, if it cannot.
std::optional<std::string> upgrade_obstacle(const Model& model, std::int64_t opset = quantization_opset);

/// Raises an older model to `opset`, keeping its results. Throws `Error` if there is an obstacle.
void upgrade_opset(Model& model, std::int64_t opset = quantization_opset);

}  // namespace bitwright
