#include "bitwright/graph/unroll_lstm.h"

#include "bitwright/onnx/kept_state.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

Rewrite match_unroll_lstm(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  if (keeps_state(model, model[id])) return Decline{"it came from a TFLite file, in which it keeps its state"};
  if (auto old = lacks_opset(model, "a Split with sizes", 13)) return *std::move(old);
  if (auto obstacle = unrolling_obstacle(model, id)) return Decline{*std::move(obstacle)};
  Change change(model);
  unroll_lstm(change, model, id);
  return change;
}

}  // namespace

Pass unroll_lstms() {
  return {.name = "unroll-lstm",
          .description = "Writes an LSTM as the products and gates of each step",
          .run = at_each({"LSTM"}, match_unroll_lstm),
          .groups = {}};
}

}  // namespace bitwright
