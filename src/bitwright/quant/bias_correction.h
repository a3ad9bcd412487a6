/// Taking the mean of a layer's rounding error out through its bias.
#pragma once

#include <span>
#include <vector>

#include "bitwright/graph/operators.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/plan/plan.h"

namespace bitwright {

/// Returns the mean of each row of the layer's matrix, from the means of its input's channels. The result is empty if
/// those channels are not the layer's.
std::vector<float> input_means(const Model& model, const Node& node, const Layer& layer,
                               std::span<const Extent> input_channels);

/// Returns what rounding the weights takes off the mean of each output channel. `means` has one for each group and
/// row of the layer's matrix, from calibration's statistics or from the sums that GPTQ gathers.
std::vector<float> lost_output_means(const Layer& layer, const Quantizer& weights, std::span<const float> means);

}  // namespace bitwright
