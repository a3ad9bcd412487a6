#include "bitwright/core/convert.h"
#include "bitwright/rewrite/layer_edit.h"
#include "bitwright/rewrite/rules.h"

namespace bitwright {

Rewrite normalize_gemm(const Model& model, NodeId id) {
  const Node& node = model[id];
  const auto layer = node.is("Gemm") ? as_layer(model, node) : std::nullopt;
  if (!layer || layer->plain) return no_match;

  Patch patch(model);
  std::vector<ValueId> inputs{node.input(0), node.input(1)};
  if (const double alpha = node.get("alpha", 1.0F); alpha != 1) {
    const auto weights = scaled_weights(*layer, std::vector(layer->channels, alpha));
    if (!weights) return Decline{"its scaled weights would not be finite"};
    inputs[1] = patch.add_constant(model[node.input(1)].name, *weights);
  }
  if (node.input(2) != ValueId::none) {
    const Tensor* stored = model.constant(node.input(2));
    auto values = stored ? per_channel_values(*stored, *layer) : std::nullopt;
    if (!values) return Decline{"its bias is not one constant per channel"};
    for (double& value : *values) value *= node.get("beta", 1.0F);
    const auto bias = try_convert(Tensor::list(*std::move(values)), layer->weights.type());
    if (!bias) return Decline{"its scaled bias would not be finite"};
    inputs.push_back(patch.add_constant(model[node.input(2)].name, *bias));
  }
  Attributes attributes = node.attributes;
  attributes.erase("alpha");
  attributes.erase("beta");
  patch.replace(node.output(), patch.add("Gemm", inputs, attributes, id));
  return patch;
}

}  // namespace bitwright
