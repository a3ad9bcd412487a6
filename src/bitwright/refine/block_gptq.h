/// GPTQ for weights in blocks. Each block's scale and zero point are searched when its turn comes, and the matrix also
/// repairs the error that it inherits, as in GPTAQ (Li et al., 2025) and Qronos (Zhang et al., 2025).
#pragma once

#include "bitwright/plan/blocks.h"
#include "bitwright/refine/hessian.h"
#include "bitwright/refine/layer_sums.h"

namespace bitwright {

struct BlockFitting {
  BlockFormat format;
  /// Without this, each block has the scale that covers it.
  bool searches_scales = true;
  /// Without this, weights go to their nearest codes.
  bool compensates = true;
  const InheritedError* inherited = nullptr;
};

struct FittedBlocks {
  Quantizer quantizer;
  /// This is the mean square of what rounding adds to one output channel.
  double noise = 0;
};

/// `weights` is a matrix whose output channels lie along `channel_axis`. Returns nothing if the sums are of no use, as
/// when they overflow.
std::optional<FittedBlocks> fit_blocks(const Tensor& weights, int channel_axis, const Hessian& hessian,
                                       const BlockFitting& fitting, const Products& products, int workers);

}  // namespace bitwright
