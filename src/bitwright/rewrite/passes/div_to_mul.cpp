#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_div_to_mul(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const Tensor* divisor = model.constant(node.input(1));
  if (!divisor || divisor->type() != ElemType::float32) return no_match;
  if (rewriter.records().has_any(model, id)) return Decline{"it is quantized"};
  const auto factors = transformed(divisor->values<float>(), [](float value) { return 1 / value; });
  if (!std::ranges::all_of(factors, [](float value) { return std::isnormal(value); }))
    return Decline{"a reciprocal is too large or too small"};
  Change change(model);
  const ValueId factor = change.add_constant(model[node.input(1)].name + "_reciprocal", {divisor->shape(), factors});
  change.replace(node.output(), change.add("Mul", {node.input(0), factor}, {}, id));
  return change;
}

}  // namespace

Pass div_to_mul() {
  return {.name = "div-to-mul",
          .description = "Multiplies by the reciprocal of a constant divisor",
          .run = at_each({"Div"}, match_div_to_mul),
          .groups = {}};
}

}  // namespace bitwright
