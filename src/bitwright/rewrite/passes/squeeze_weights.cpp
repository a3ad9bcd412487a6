#include <numeric>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_squeeze_weights(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto layer = as_layer(model, node);
  if (!layer || layer->weights.rank() == 2 || rewriter.records().has_any(model, id)) return no_match;
  const Shape& shape = layer->weights.shape();
  const Shape matrix(shape.end() - 2, shape.end());
  if (element_count(matrix) != layer->weights.size()) return no_match;
  const auto rank = rank_of(model, node.input(0));
  if (!rank) return Decline{"the rank of its input is not known"};
  const int lost_axes = layer->weights.rank() - std::max(*rank, 2);
  if (lost_axes > 0 && !rewriter.settings().for_quantizing) return no_match;

  Change change(model);
  const ValueId weights = change.add_constant(model[node.input(1)].name, layer->weights.reshaped(matrix));
  ValueId result = change.add("MatMul", {node.input(0), weights}, {}, id);
  if (lost_axes > 0) {
    Ints axes(lost_axes);
    std::iota(axes.begin(), axes.end(), 0);
    result = model.opset() < 13 ? change.add("Unsqueeze", {result}, {{"axes", axes}})
                                : change.add("Unsqueeze", {result, change.add_constant("axes", Tensor::list(axes))});
  }
  change.replace(node.output(), result);
  return change;
}

}  // namespace

Pass squeeze_weights() {
  return {.name = "squeeze-weights",
          .description = "Makes a plain matrix of a MatMul's weights whose leading axes are all 1",
          .run = at_each({"MatMul"}, match_squeeze_weights),
          .revision = 2};
}

}  // namespace bitwright
