/// Whether a lowered model is sound, and what the runtime really makes of it.
#pragma once

#include <optional>
#include <set>

#include "bitwright/quant/lower.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

/// Has the ONNX checker look at `lowered`, and the runtime load the bytes that would be saved. If either refuses it
/// but accepts `original`, that is our fault. Throws `Error` if the runtime refuses both.
Session check_and_load(const Model& lowered, const Model& original, const Context& context);

/// The planned integer kernels that still compute in float once the runtime has optimized the graph. Empty if the
/// provider does not show its graph.
std::optional<std::set<NodeId>> unfused_kernels(const Lowered& lowered, const Context& context);

}  // namespace bitwright
