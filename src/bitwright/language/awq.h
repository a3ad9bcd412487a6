/// AWQ (Lin et al., 2023), which is the step "smoothing" of a language model.
#pragma once

#include "bitwright/language/fitting.h"

namespace bitwright {

/// Enlarges the weights of the inputs that carry most energy, so that they are rounded more finely. The norm or the
/// layer that gives the input shrinks it again, so the results stay. Returns the number of layers that it changed.
std::size_t scale_salient_inputs(Model& model, const std::vector<Matrix>& matrices, const FloatInputs& observed);

}  // namespace bitwright
