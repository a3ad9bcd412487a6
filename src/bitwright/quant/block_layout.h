/// How MatMulNBits and GatherBlockQuantized store weights in blocks.
#pragma once

#include "bitwright/plan/plan.h"

namespace bitwright {

/// Each tensor has one row for each channel. Codes and zero points are packed, and each row starts on a byte.
struct PackedBlocks {
  Tensor codes;
  Tensor scales;
  /// Without them, each zero point is the middle code.
  std::optional<Tensor> zero_points;
};

/// With fewer scales than this, the nodes that widen them from float16 take the room that it saves.
constexpr double least_half_scales = 256;

/// The scales are of the weights' type, or with `may_halve` in float16 where that loses nothing and saves room.
PackedBlocks pack_blocks(const Tensor& weights, const Quantizer& quantizer, bool may_halve);

/// Returns a quantizer that holds the codes as [channels, depth], or nothing if the tensors do not fit that shape or
/// have no such form.
std::optional<Quantizer> unpack_blocks(const PackedBlocks& blocks, std::int64_t channels, std::int64_t depth, int bits,
                                       int block);

/// Returns about what that many weights and scales take in a file.
constexpr double block_bytes(double weights, double scales, int bits) {
  return weights * bits / 8 + scales * ((scales < least_half_scales ? 4 : 2) + (bits == 8 ? 0 : bits / 8.0));
}

}  // namespace bitwright
