#include "bitwright/rewrite/layer_edit.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_expand_batch_norm(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const auto channels = extent_of(model, node.input(0), 1);
  if (!channels || model[node.output()].type.elem != ElemType::float32 || rewriter.records().has_any(model, id))
    return Decline{"it is quantized, is not float32, or its channels are not known"};
  const auto found = batch_norm_map(model, node, *channels);
  if (const auto* reason = std::get_if<Decline>(&found)) return *reason;
  const auto& map = std::get<ChannelMap>(found);
  const int rank = rank_of(model, node.input(0)).value_or(2);
  Change change(model);
  const auto constant = [&](const char* name, const std::vector<double>& values, int axes) {
    Shape shape(axes, 1);
    shape[0] = *channels;
    return change.add_constant(model.label(id) + name, {shape, std::vector<float>(values.begin(), values.end())});
  };
  // The weights of a Conv have a scale for each channel, which those of a Mul have not.
  const ValueId result =
      rank == 3 || rank == 4
          ? change.add("Conv", {node.input(0), constant("_scale", map.scales, rank), constant("_shift", map.shifts, 1)},
                       {{"group", *channels}}, id)
          : change.add("Add", {change.add("Mul", {node.input(0), constant("_scale", map.scales, rank - 1)}, {}, id),
                               constant("_shift", map.shifts, rank - 1)});
  change.replace(node.output(), result);
  return change;
}

}  // namespace

Pass expand_batch_norm() {
  return {.name = "expand-batch-norm",
          .description = "Writes a BatchNormalization that no layer takes in as a depthwise Conv, or a Mul and an Add",
          .run = at_each({"BatchNormalization"}, match_expand_batch_norm),
          .groups = {}};
}

}  // namespace bitwright
