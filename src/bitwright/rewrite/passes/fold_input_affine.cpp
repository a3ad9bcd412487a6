#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/rewrite/layer_edit.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

/// Calls `visit(index, input channel, output channel)` for each weight.
template <class Visit>
void for_each_weight(const Layer& layer, const Visit& visit) {
  const Shape& shape = layer.weights.shape();
  const std::int64_t columns = shape[1];
  const std::int64_t rows_per_group = shape[0] / layer.groups;
  const std::int64_t taps = layer.weights.size() / shape[0] / columns;
  for (std::int64_t index = 0; index < layer.weights.size(); ++index) {
    const std::int64_t row = index / taps / columns;
    const std::int64_t column = row / rows_per_group * columns + index / taps % columns;
    visit(index, layer.reduction_axis == 0 ? row : column, layer.reduction_axis == 0 ? column : row);
  }
}

/// One quantizer has to cover all channels of the layer's input, and zero. Exporters leave these nodes in a graph
/// just because they bring the channels to one range.
bool spoils_range(const Layer& layer, const std::vector<double>& weights, const ChannelMap& map) {
  const auto size = [](double number) { return std::abs(number); };
  if (!map.scales.empty() &&
      size(std::ranges::max(map.scales, {}, size)) > 2 * size(std::ranges::min(map.scales, {}, size)))
    return true;
  if (map.shifts.empty()) return false;
  double squares = 0;
  for_each_weight(layer, [&](std::int64_t index, std::int64_t input, std::int64_t) {
    squares += std::pow(weights[index] * map.shifts[input], 2);
  });
  // Trained layers give results of about unit size.
  return squares > static_cast<double>(layer.channels);
}

std::optional<Decline> obstacle(const Rewriter& rewriter, NodeId id, const Layer& layer, const ChannelMap& map) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  if (!is_interior(model, node.input(0))) return Decline{has_other_readers};
  if (!layer.plain) return Decline{irregular_bias_reason};
  if (rewriter.records().has_any(model, id)) return Decline{"the layer is already quantized for this input"};
  if (!map.scales.empty() && model[node.input(1)].uses.size() > 1) return Decline{shared_weights_reason};
  if (!map.shifts.empty() && !can_have_bias(layer)) return Decline{cannot_have_bias_reason};
  if (!map.shifts.empty() && pads_input(model, node)) return Decline{"the layer's padding would not be shifted"};
  return std::nullopt;
}

Rewrite match_fold_input_affine(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const NodeId first = model[model[id].input(0)].producer;
  const auto affine = first == NodeId::none ? std::nullopt : Affine::of(model, model[first]);
  const auto layer = affine ? as_layer(model, model[id]) : std::nullopt;
  if (!affine || !layer || (!layer->convolves && layer->weights.rank() != 2)) return no_match;
  const Tensor& constant = *model.constant(affine->constant);
  const std::int64_t channels =
      layer->weights.shape()[layer->reduction_axis] * (layer->reduction_axis == 0 ? 1 : layer->groups);
  const auto numbers = per_channel_values(constant, rank_of(model, affine->operand), layer->input_axis, channels);
  if (!numbers || (constant.size() > 1 && extent_of(model, affine->operand, layer->input_axis) != channels))
    return Decline{"the constant before it does not run along its input channels"};
  const ChannelMap map{affine->scales(model[first], *numbers), affine->shifts(model[first], *numbers)};
  if (auto reason = obstacle(rewriter, id, *layer, map)) return *std::move(reason);
  std::vector<double> weights = to_vector<double>(layer->weights);
  if (rewriter.settings().for_quantizing && spoils_range(*layer, weights, map))
    return Decline{"the layer's input would be harder to quantize"};

  std::vector<double> biases = bias_of(model, id, *layer);
  for_each_weight(*layer, [&](std::int64_t index, std::int64_t input, std::int64_t output) {
    if (!map.shifts.empty()) biases[output] += weights[index] * map.shifts[input];
    if (!map.scales.empty()) weights[index] *= map.scales[input];
  });
  const auto new_weights = changed_weights(*layer, std::move(weights));
  const auto new_bias = finite_tensor({layer->channels}, std::move(biases), layer->weights.type());
  if (!new_weights || !new_bias) return Decline{unfit_parameters_reason};
  Change change(model);
  change.replace(model[id].output(),
                 add_changed_layer(change, model, id, affine->operand, map.scales.empty() ? std::nullopt : new_weights,
                                   map.shifts.empty() ? std::nullopt : new_bias));
  change.absorb(first);
  return change;
}

}  // namespace

Pass fold_input_affine() {
  return {.name = "fold-input-affine",
          .description = "Folds a factor or an offset, one or one per input channel, into the layer after it",
          .run = at_each({"Conv", "ConvTranspose", "Gemm", "MatMul"}, match_fold_input_affine),
          .after = {"fold-output-scale", "fold-bias-add"}};
}

}  // namespace bitwright
