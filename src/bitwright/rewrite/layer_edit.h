/// What the rewrites that fold something into a layer share.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/graph/operators.h"
#include "bitwright/rewrite/driver.h"

namespace bitwright {

/// output · scale + shift, per channel. No scales means that the weights stay as they are.
struct ChannelMap {
  std::vector<double> scales;
  std::vector<double> shifts;
};

/// One number per output channel, if `constant` broadcasts against the layer's output along no other axis.
std::optional<std::vector<double>> per_channel_values(const Tensor& constant, const Layer& layer);

/// The layer's weights, with each output channel's multiplied by its scale; nothing if they overflow their type.
std::optional<Tensor> scaled_weights(const Layer& layer, const std::vector<double>& scales);

/// Replaces `follower`, which computes `map` of the output of the layer `producer`, by a changed copy of the layer.
Rewrite fold_into_layer(const Model& model, NodeId producer, const Layer& layer, NodeId follower,
                        const ChannelMap& map);

}  // namespace bitwright
