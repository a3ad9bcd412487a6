/// Following labels through the operators that only move elements. Private to this folder.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/graph/model.h"

namespace bitwright {

/// The shape, with 1 for each axis along which the labels are all alike, and no leading ones.
Tensor compact_labels(const Tensor& labels);

/// The labels of each output, given those of the data inputs. Nothing if the node or its shapes are not understood.
std::optional<std::vector<Tensor>> moved_labels(const Model& model, const Node& node,
                                                const std::vector<Tensor>& inputs);

}  // namespace bitwright
