#include <algorithm>
#include <utility>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

/// `fused` chooses the runtime's own FusedMatMul, which takes any rank, over Gemm.
Rewrite match_absorb_transposes(const Rewriter& rewriter, NodeId id, bool fused) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const NodeId transpose = made_by(model, node.input(1), "Transpose");
  auto order = transpose == NodeId::none ? std::nullopt : permutation_of(model, model[transpose]);
  if (!order || order->size() < 2) return no_match;
  std::swap(order->back(), (*order)[order->size() - 2]);
  if (!std::ranges::is_sorted(*order)) return Decline{"its Transpose does more than swap the last two axes"};
  if (!is_float(model[node.output()].type.elem)) return Decline{"it does not compute in floats"};
  const bool of_matrices = node.is("Gemm") || (order->size() == 2 && rank_of(model, node.input(0)) == 2);
  if (fused == of_matrices) return fused ? Rewrite(no_match) : Decline{"only a MatMul of matrices can be a Gemm"};
  // Before this opset, a Gemm needs a bias.
  if (auto too_old = node.is("Gemm") || fused ? std::nullopt : lacks_opset(model, "Gemm", 11))
    return *std::move(too_old);

  Change change(model);
  const ValueId result = change.add_value(node.op);
  Node product{fused ? "FusedMatMul" : "Gemm", node.inputs, {result}, node.attributes, {}, fused ? contrib_domain : ""};
  product.inputs[1] = model[transpose].input(0);
  product.attributes["transB"] = std::int64_t{node.get_int("transB") == 0 ? 1 : 0};
  change.add_node(std::move(product), id);
  change.absorb(transpose);
  change.replace(node.output(), result);
  return change;
}

}  // namespace

Pass absorb_transposes() {
  return {.name = "absorb-transposes",
          .description = "Makes a Gemm with transB of a matrix product whose second operand is transposed",
          .run = at_each({"MatMul", "Gemm"}, [](const Rewriter& rewriter,
                                                NodeId id) { return match_absorb_transposes(rewriter, id, false); }),
          .groups = {},
          .excludes = {"make-transposes-explicit"}};
}

Pass make_fused_matmul() {
  return {.name = "make-fused-matmul",
          .description = "The same above rank 2, with ONNX Runtime's own FusedMatMul",
          .run = at_each({"MatMul"}, [](const Rewriter& rewriter,
                                        NodeId id) { return match_absorb_transposes(rewriter, id, true); }),
          .groups = {},
          .excludes = {"make-transposes-explicit"}};
}

}  // namespace bitwright
