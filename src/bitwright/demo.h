/// The main job on a model and samples that come with the library.
#pragma once

#include "bitwright/report/results.h"

namespace bitwright {

/// Quantizes a small classifier of Fashion-MNIST pictures, with every option at its default.
QuantizeResult demo(const Context& context = {});

}  // namespace bitwright
