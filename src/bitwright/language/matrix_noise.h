/// Estimating the noise that rounding adds to a matrix's output, from a few of its channels. Private to this folder.
#pragma once

#include "bitwright/language/fitting.h"

namespace bitwright {

/// Returns some of its channels in float32, as [channels, depth].
Tensor some_channels(const Matrix& matrix);

/// Returns the mean square that the format adds to one of those channels, or 0 if it cannot tell. `inputs` are some
/// rows of those that the Hessian is of.
double noise_of(const FittingJob& job, const Tensor& channels, const Config& format, const Hessian& hessian,
                const Tensor& inputs);

}  // namespace bitwright
