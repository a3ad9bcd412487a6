/// QuaRot (Ashkboos et al., 2024), which is the step "rotation".
#pragma once

#include "bitwright/language/matrices.h"
#include "bitwright/refine/products.h"

namespace bitwright {

/// Turns the residual stream of a decoder by an orthogonal matrix, which spreads its outliers over all channels. The
/// matrix and the gains of the norms fold into the weights, so the results stay. Only RMS norms allow this. Returns the
/// number of layers that it changed.
std::size_t rotate_residual_stream(Model& model, const Products& products, const Context& context);

}  // namespace bitwright
