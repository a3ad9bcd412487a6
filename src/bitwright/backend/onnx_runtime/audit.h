/// Reading the graph that ONNX Runtime has optimized. This header is private to its folder.
#pragma once

#include "bitwright/backend/backend.h"

namespace bitwright {

/// Returns nothing if the provider does not show its graph, or if the run is simulated.
std::optional<Audit> audit_optimized_graph(const Lowered& lowered, const Context& context);

}  // namespace bitwright
