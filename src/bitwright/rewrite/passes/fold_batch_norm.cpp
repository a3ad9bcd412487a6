#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/rewrite/layer_edit.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_fold_batch_norm(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const NodeId producer = model[node.input(0)].producer;
  const auto layer = producer == NodeId::none ? std::nullopt : as_layer(model, model[producer]);
  if (!layer) return no_match;
  const auto map = batch_norm_map(model, node, layer->channels);
  if (const auto* reason = std::get_if<Decline>(&map)) return *reason;
  return fold_into_layer(rewriter, producer, *layer, id, std::get<ChannelMap>(map));
}

}  // namespace

std::variant<Decline, ChannelMap> batch_norm_map(const Model& model, const Node& node, std::int64_t channels) {
  if (node.outputs.size() > 1 || node.get_int("training_mode") != 0) return Decline{"it is in training mode"};

  std::vector<std::vector<double>> parameters;
  for (int slot = 1; slot <= 4; ++slot) {
    const Tensor* tensor = model.constant(node.input(slot));
    if (!tensor || tensor->shape() != Shape{channels})
      return Decline{"its parameters are not one constant per channel"};
    parameters.push_back(to_vector<double>(*tensor));
  }
  const auto& gamma = parameters[0];
  const auto& beta = parameters[1];
  const auto& mean = parameters[2];
  const auto& variance = parameters[3];
  ChannelMap map;
  for (std::size_t i = 0; i < gamma.size(); ++i) {
    map.scales.push_back(gamma[i] / std::sqrt(variance[i] + node.get("epsilon", 1e-5F)));
    map.shifts.push_back(beta[i] - mean[i] * map.scales.back());
  }
  return map;
}

Pass fold_batch_norm() {
  return {"fold-batch-norm", "Folds BatchNormalization into the layer before it",
          at_each({"BatchNormalization"}, match_fold_batch_norm)};
}

}  // namespace bitwright
