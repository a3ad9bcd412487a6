#include "bitwright/rewrite/gate.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_fuse_hard_sigmoid(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const NodeId clip = clip_of_tail(model, id);
  if (clip == NodeId::none) return no_match;
  const auto shift = scalar_add(model, model[clip].input(0));
  if (!shift || !is_close(rewriter, shift->number, 3)) return no_match;
  if (auto reason = obstacle_to_tail(rewriter, id, clip)) return *std::move(reason);
  Change change(model);
  const ValueId result =
      change.add("HardSigmoid", {shift->operand}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}}, shift->node);
  change.absorb(clip);
  change.absorb(id);
  const NodeId next = model.sole_consumer(model[id].output());
  const auto bounds = next == NodeId::none ? std::nullopt : clamp_bounds(model, model[next]);
  const bool clamps_nothing = bounds && bounds->low <= 0 && bounds->high >= 1;
  if (clamps_nothing) change.absorb(next);
  change.replace(model[clamps_nothing ? next : id].output(), result);
  return change;
}

}  // namespace

Pass fuse_hard_sigmoid() {
  return {.name = "fuse-hard-sigmoid",
          .description = "Makes a HardSigmoid of Add(3), Clip(0, 6), Mul(1/6) and any Relu after them",
          .run = at_each({"Mul", "Div"}, match_fuse_hard_sigmoid),
          .before = {"fuse-scaled-clip", "fold-bias-add", "fold-input-affine"}};
}

}  // namespace bitwright
