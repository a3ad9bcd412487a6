#include "bitwright/core/error.h"
#include "bitwright/onnx/sparse.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

Rewrite match_densify_weights(const Rewriter& rewriter, NodeId id) {
  // A bias must be dense for its layer to be quantized, however few numbers it has.
  constexpr std::size_t free_elements = 4096;
  const Model& model = rewriter.model();
  if (!rewriter.settings().for_quantizing) return no_match;
  return within(fmt::format("the sparse tensor '{}'", model.label(id)), [&]() -> Rewrite {
    const auto sparse = SparseConstant::of(model[id]);
    if (!sparse || !is_float(sparse->type())) return no_match;
    const auto elements = static_cast<std::size_t>(element_count(sparse->shape()));
    if (elements > std::max(sparse->stored_bytes(), sparse->shape().size() < 2 ? free_elements : 0))
      return Decline{"it is so sparse that 8 bits for every element would take more room"};
    Change change(model);
    change.replace(model[id].output(), change.add_constant(model[model[id].output()].name, sparse->dense()));
    return change;
  });
}

}  // namespace

Pass densify_weights() {
  return {.name = "densify-weights",
          .description = "Before quantizing, makes sparse weights dense, unless 8 bits would then take more room",
          .run = at_each({"Constant"}, match_densify_weights),
          .revision = 2};
}

}  // namespace bitwright
