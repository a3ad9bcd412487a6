#include "bitwright/rewrite/layer_edit.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_normalize_gemm(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto layer = as_layer(model, node);
  if (!layer || layer->plain) return no_match;
  if (rewriter.records().read(Layer::weight(id)) || rewriter.records().read(Layer::bias(id)))
    return Decline{"its parameters would be rounded a second time"};

  Change change(model);
  std::vector<ValueId> inputs{node.input(0), node.input(1)};
  if (const double alpha = node.get("alpha", 1.0F); alpha != 1) {
    const auto weights = scaled_weights(*layer, std::vector(layer->channels, alpha));
    if (!weights) return Decline{unfit_parameters_reason};
    inputs[1] = change.add_constant(model[node.input(1)].name, *weights);
  }
  if (node.input(2) != ValueId::none) {
    const Tensor* stored = model.constant(node.input(2));
    auto values = stored ? per_output_channel(*stored, *layer) : std::nullopt;
    if (!values) return Decline{"its bias is not one constant per channel"};
    for (double& value : *values) value *= node.get("beta", 1.0F);
    const auto bias = finite_tensor({layer->channels}, *std::move(values), layer->weights.type());
    if (!bias) return Decline{unfit_parameters_reason};
    inputs.push_back(change.add_constant(model[node.input(2)].name, *bias));
  }
  Attributes attributes = node.attributes;
  attributes.erase("alpha");
  attributes.erase("beta");
  change.replace(node.output(), change.add("Gemm", inputs, attributes, id));
  return change;
}

}  // namespace

Pass normalize_gemm() {
  return {.name = "normalize-gemm",
          .description = "Folds a Gemm's alpha and beta into its weights and its bias",
          .run = at_each({"Gemm"}, match_normalize_gemm),
          .before = {"fold-batch-norm", "fold-bias-add"}};
}

}  // namespace bitwright
