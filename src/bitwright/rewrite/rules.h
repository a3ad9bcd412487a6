/// The local rewrites, one per source file. All are exact up to float rounding.
#pragma once

#include "bitwright/rewrite/driver.h"

namespace bitwright {

/// Identity, and Dropout at inference.
Rewrite remove_identity(const Model& model, NodeId id);

/// Gemm(x, w, b, alpha, beta) becomes Gemm(x, alpha·w, beta·b), with one bias per channel.
Rewrite normalize_gemm(const Model& model, NodeId id);

/// BatchNormalization(layer(x)) becomes the layer with scaled weights and a new bias.
Rewrite fold_batch_norm(const Model& model, NodeId id);

/// Add(layer(x), one constant per channel) becomes the layer with a new bias. A MatMul of matrices becomes a Gemm.
Rewrite fold_bias_add(const Model& model, NodeId id);

}  // namespace bitwright
