/// Raising an old model's opset. libonnx's own converter changes results and drops metadata, so it is not used.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bitwright/graph/model.h"

namespace bitwright {

/// The first opset with per-channel scales.
constexpr std::int64_t quantization_opset = 13;

/// Why the model cannot be raised to `quantization_opset`, if it cannot.
std::optional<std::string> upgrade_obstacle(const Model& model);

/// Raises an older model to `quantization_opset`, keeping its results. Throws `Error` if there is an obstacle.
void upgrade_opset(Model& model);

}  // namespace bitwright
