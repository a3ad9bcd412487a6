/// Taking the mean of a layer's rounding error out through its bias.
#pragma once

#include <span>
#include <vector>

#include "bitwright/graph/operators.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/plan/plan.h"

namespace bitwright {

/// For each output channel, what rounding the weights takes off its mean, given the means of the input's channels.
/// Empty if those are not the layer's.
std::vector<float> lost_means(const Model& model, const Node& node, const Layer& layer, const Quantizer& weights,
                              std::span<const Extent> input_channels);

}  // namespace bitwright
