/// The exact float rewrites that suit every target.
#pragma once

#include "bitwright/graph/model.h"
#include "bitwright/runtime/runtime.h"

namespace bitwright {

/// Folds constants, BatchNormalization and bias Adds, and removes what does nothing. The values that remain keep
/// their names, and the nodes their origins.
[[nodiscard]] Model simplify(Model model, const Runtime& runtime);

}  // namespace bitwright
