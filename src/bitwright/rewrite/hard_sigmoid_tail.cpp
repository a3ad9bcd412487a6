#include <fmt/format.h>

#include <cmath>

#include "bitwright/rewrite/gate.h"

namespace bitwright {
namespace {

double factor_of(const Model& model, const Node& node) {
  const auto affine = Affine::of(model, node);
  const auto number = affine ? scalar_beside(model, affine->constant, affine->operand) : std::nullopt;
  return affine && number ? affine->scales(node, {*number}).at(0) : 0;
}

}  // namespace

NodeId clip_of_tail(const Model& model, NodeId id) {
  const auto affine = Affine::of(model, model[id]);
  const NodeId clip = affine ? made_by(model, affine->operand, "Clip") : NodeId::none;
  const auto bounds = clip == NodeId::none ? std::nullopt : clamp_bounds(model, model[clip]);
  const bool found =
      bounds && bounds->low == 0 && bounds->high == 6 && std::abs(factor_of(model, model[id]) - 1.0 / 6) <= 1.0 / 127;
  return found && is_single_or_half(model, model[id].output()) ? clip : NodeId::none;
}

std::optional<Decline> obstacle_to_tail(const Rewriter& rewriter, NodeId id, NodeId clip) {
  const Model& model = rewriter.model();
  if (!is_interior(model, model[clip].output())) return Decline{has_other_readers};
  const double factor = factor_of(model, model[id]);
  if (is_close(rewriter, factor, 1.0 / 6)) return std::nullopt;
  return Decline{fmt::format("its factor is {:.7g}, not 1/6; --approximate accepts that", factor)};
}

}  // namespace bitwright
