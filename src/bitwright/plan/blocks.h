/// Weights of 2, 4 or 8 bits, with a scale for each short run of them.
#pragma once

#include <optional>
#include <string>

#include "bitwright/graph/model.h"
#include "bitwright/plan/plan.h"

namespace bitwright {

struct BlockFormat {
  int bits = 4;
  int size = default_block_size;

  /// The config must have a precision with blocks.
  static BlockFormat of(const Config& config) {
    return {info(config.precision_or_float()).weights.bits, config.block_size.value_or(default_block_size)};
  }
  /// With 8 bits, a zero point would cost more than it gains.
  bool is_symmetric() const { return bits == 8; }
};

/// Returns why the runtime's block kernels cannot take the node, if they cannot.
std::optional<std::string> block_obstacle(const Model& model, const Node& node, int block);

/// Returns the precision whose blocks have this many bits.
Precision block_precision(int bits);

/// Returns an encoding that has room for the scales and the zero points. Blocks run across `channel_axis`.
Encoding block_encoding(const Shape& shape, int channel_axis, const BlockFormat& format);

/// Returns true if float16 has the range for scales up to this one.
constexpr bool suits_half_scales(float largest) { return largest >= 0x1p-14F && largest <= 0x1p15F; }
/// Rounds each scale up to a float16, if that suits them, so that the file can store them so.
void round_scales_to_half(Encoding& encoding);

/// Each block covers its extremes, and zero.
Quantizer block_quantizer(const Tensor& weights, int channel_axis, const BlockFormat& format);

}  // namespace bitwright
