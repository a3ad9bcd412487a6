/// Computing, once, what depends on no input.
#pragma once

#include <cstddef>

#include "bitwright/graph/model.h"
#include "bitwright/runtime/runtime.h"

namespace bitwright {

/// Replaces such values by constants, but not those that would make the file much larger, are random, or belong to
/// an earlier quantization. Returns how many it replaced.
std::size_t fold_constants(Model& model, const Runtime& runtime);

}  // namespace bitwright
