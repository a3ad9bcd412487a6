/// Changes of scale, channel by channel, that leave a float model's results as they are.
#pragma once

#include <span>

#include "bitwright/graph/model.h"

namespace bitwright {

/// Multiplies one input of a node, or its output. A constant takes the factor in; anything else gets a Mul.
struct Factor {
  static constexpr int output = -1;
  /// A factor with this slot scales nothing. It takes the input channels whose exponent is not 0 out of a matrix
  /// product, and multiplies them with their weights in float beside it.
  static constexpr int outliers = -2;
  static constexpr int steps_per_octave = 8;

  /// The node's position among the model's, before any factor is applied.
  std::size_t node = 0;
  int slot = 0;
  /// Of int8, in a shape that broadcasts. Each stands for 2^(exponent / 8).
  Tensor exponents;

  bool operator==(const Factor&) const = default;
};

/// The numbers that the exponents stand for.
Tensor multipliers_of(const Tensor& exponents);

/// Nodes and values keep their ids. Throws `Error` for a factor that does not fit. If it `spills`, large weights go to
/// disk as they are scaled.
void apply_factors(Model& model, std::span<const Factor> factors, bool spills = false);

}  // namespace bitwright
