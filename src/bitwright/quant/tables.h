/// Embedding tables, and the layers that score their rows.
#pragma once

#include <map>
#include <set>

#include "bitwright/graph/model.h"

namespace bitwright {

/// The Gathers that read a table, and the matrix products that have one output for each of its rows and its width.
std::set<NodeId> vocabulary_nodes(const Model& model);

/// For each Gather whose table is also the weights of matrix products, as they are or transposed: those products.
std::multimap<NodeId, NodeId> tied_layers(const Model& model);

/// Lets each layer whose float weights are a float table's transpose read that table, so that it is stored once. The
/// runtime transposes it when it loads the model.
void share_float_tables(Model& model);

}  // namespace bitwright
