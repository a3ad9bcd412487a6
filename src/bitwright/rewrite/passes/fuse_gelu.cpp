#include <numbers>

#include "bitwright/rewrite/gate.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

constexpr std::int64_t gelu_opset = 20;

Rewrite match_fuse_gelu(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const bool exact = model[id].is("Erf");
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Cubic argument = exact ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, slope, 0, slope * 0.044715};
  const auto gate = find_gate(rewriter, id, 0.5, 0.5);
  if (!gate) return no_match;
  if (!is_close(rewriter, gate->argument, argument))
    return Decline{"its constants are not those of GELU; --approximate accepts near ones"};
  if (const auto too_old = lacks_opset(model, "Gelu", gelu_opset)) return Decline{too_old->reason, gate->members};
  Change change(model);
  change.replace(gate->result,
                 change.add("Gelu", {gate->x}, exact ? Attributes{} : Attributes{{"approximate", "tanh"}}, id));
  for (const NodeId member : gate->members) change.absorb(member);
  return change;
}

}  // namespace

Pass fuse_gelu() {
  return {.name = "fuse-gelu",
          .description = "Makes a Gelu of its Erf or Tanh form",
          .run = at_each({"Erf", "Tanh"}, match_fuse_gelu),
          .before = {"fold-input-affine", "sink-transposes"}};
}

}  // namespace bitwright
