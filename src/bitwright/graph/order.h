/// The order in which nodes can run.
#pragma once

#include "bitwright/graph/model.h"

namespace bitwright {

/// Sorts one graph so that producers precede consumers, moving no node that is already in place.
/// Throws `Error` naming a node on a cycle.
void sort_topologically(Model& model, GraphId graph);

}  // namespace bitwright
