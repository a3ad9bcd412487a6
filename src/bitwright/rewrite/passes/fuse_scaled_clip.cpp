#include "bitwright/rewrite/gate.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_fuse_scaled_clip(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const NodeId clip = clip_of_tail(model, id);
  if (clip == NodeId::none) return no_match;
  if (auto reason = obstacle_to_tail(rewriter, id, clip)) return *std::move(reason);
  Change change(model);
  change.replace(model[id].output(),
                 change.add("HardSigmoid", {model[clip].input(0)}, {{"alpha", 1.0F / 6}, {"beta", 0.0F}}, clip));
  change.absorb(id);
  return change;
}

}  // namespace

Pass fuse_scaled_clip() {
  return {.name = "fuse-scaled-clip",
          .description = "Makes a HardSigmoid with no offset of Clip(0, 6) and Mul(1/6)",
          .run = at_each({"Mul", "Div"}, match_fuse_scaled_clip),
          .before = {"fold-input-affine"}};
}

}  // namespace bitwright
