/// Scales and codes for weights and biases.
#pragma once

#include <optional>
#include <span>

#include "bitwright/graph/operators.h"
#include "bitwright/plan/plan.h"

namespace bitwright {

/// Symmetric int8, with one scale, or one per slice along `axis`.
Quantizer weight_quantizer(const Tensor& weights, std::optional<int> axis);

/// The same for an integer kernel, with scales wide enough that no two neighbouring codes need sum to more than
/// `pair_sum_limit` in size. Depthwise kernels sum no pairs.
Quantizer kernel_weight_quantizer(const Layer& layer, bool per_channel, std::optional<int> pair_sum_limit);

/// The quantizer of an int32 bias. Widens the scales of `weights` where the bias would not leave the accumulator room.
Quantizer bias_quantizer(const Tensor& bias, float input_scale, Encoding& weights);

/// Each value's nearest code.
Tensor encode(const Tensor& tensor, const Encoding& encoding);

/// The same, but where rounding takes a pair past the limit, the code that was rounded further gives way.
Tensor encode_weights(const Layer& layer, const Quantizer& quantizer);

}  // namespace bitwright
