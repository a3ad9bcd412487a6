#include "bitwright/rewrite/fusing.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

constexpr const char* convolution_rule = "fuse-convolutions";

/// The kernel pools before it activates, which gives the same only for a maximum of a function that never falls.
bool commutes(const Node& activation, const Node& pool) {
  const bool rises =
      activation.is("Relu") || activation.is("Clip") || activation.is("Sigmoid") || activation.is("Tanh") ||
      ((activation.is("LeakyRelu") || activation.is("HardSigmoid")) && activation.get("alpha", 0.0F) >= 0);
  return rises && pool.is("MaxPool");
}

void run_fuse_convolutions(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  for (const NodeId id : rewriter.nodes()) {
    if (!model[id].is("Conv") && !model[id].is("ConvTranspose")) continue;
    const NodeId activation = fusable_follower(rewriter, id, id, Trait::activation);
    const NodeId pool = fusable_follower(rewriter, id, activation == NodeId::none ? id : activation, Trait::pools);
    if (activation != NodeId::none) {
      const bool pools_too = pool != NodeId::none && commutes(model[activation], model[pool]);
      fuse(rewriter, convolution_rule, pools_too ? std::vector{id, activation, pool} : std::vector{id, activation});
    } else if (pool != NodeId::none) {
      const NodeId last = fusable_follower(rewriter, id, pool, Trait::activation);
      const bool activates_too = last != NodeId::none && (model[pool].is("MaxPool") || model[last].is("Relu"));
      fuse(rewriter, convolution_rule, activates_too ? std::vector{id, pool, last} : std::vector{id, pool});
    }
  }
}

}  // namespace

Pass fuse_convolutions() {
  return {.name = convolution_rule,
          .description = "Makes one kernel of a convolution, its activation and its pool",
          .run = run_fuse_convolutions,
          .before = {"fuse-operators"},
          .records_only = true};
}

}  // namespace bitwright
