/// What the rewrites that fold something into a layer share. Private to this folder.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/rewrite/pattern.h"

namespace bitwright {

/// Why nothing can be folded into a layer, from either side.
constexpr const char* irregular_bias_reason = "the layer's bias is not one constant per channel";
constexpr const char* cannot_have_bias_reason = "only a MatMul of matrices can take a bias";
constexpr const char* shared_weights_reason = "the layer shares its weights, which would be stored twice";
constexpr const char* unfit_parameters_reason = "the folded parameters would be too large or too small for their type";

/// value · scale + shift, per channel. Either may be empty.
struct ChannelMap {
  std::vector<double> scales;
  std::vector<double> shifts;
};

/// Returns what a BatchNormalization does to each channel.
std::variant<Decline, ChannelMap> batch_norm_map(const Model& model, const Node& node, std::int64_t channels);

/// One number per channel, if `constant` broadcasts along no other axis of a tensor of that rank.
std::optional<std::vector<double>> per_channel_values(const Tensor& constant, std::optional<int> rank, int axis,
                                                      std::int64_t channels);

inline std::optional<std::vector<double>> per_output_channel(const Tensor& constant, const Layer& layer) {
  return per_channel_values(constant, layer.output_rank, layer.output_axis, layer.channels);
}

/// Whether the layer has a bias input, or gets one as a Gemm.
inline bool can_have_bias(const Layer& layer) {
  return layer.takes_bias || (layer.output_rank == 2 && layer.weights.rank() == 2);
}

/// The values in that type and shape; nothing unless all are finite in it.
std::optional<Tensor> finite_tensor(Shape shape, std::vector<double> values, ElemType type);

/// The same for new values of the layer's weights; also nothing if those of an input or output channel underflow.
std::optional<Tensor> changed_weights(const Layer& layer, std::vector<double> values);

/// The layer's weights, with each output channel's multiplied by its scale; nothing if their type cannot hold them.
std::optional<Tensor> scaled_weights(const Layer& layer, const std::vector<double>& scales);

/// Zeros if it has none.
std::vector<double> bias_of(const Model& model, NodeId id, const Layer& layer);

/// Adds a successor of the layer `id` that reads `input`, with other weights or another bias where those are given.
ValueId add_changed_layer(Change& change, const Model& model, NodeId id, ValueId input,
                          const std::optional<Tensor>& weights, const std::optional<Tensor>& bias);

/// Replaces `follower`, which computes `map` of the output of the layer `producer`, by a changed copy of the layer.
Rewrite fold_into_layer(const Rewriter& rewriter, NodeId producer, const Layer& layer, NodeId follower,
                        const ChannelMap& map);

/// The same for an Add, a Sub, a Mul or a Div of a layer's output and a constant.
Rewrite fold_arithmetic_into_layer(const Rewriter& rewriter, NodeId id);

}  // namespace bitwright
