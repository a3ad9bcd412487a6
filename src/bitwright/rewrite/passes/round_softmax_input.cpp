#include <algorithm>
#include <cmath>

#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"
#include "bitwright/rewrite/propagate.h"

namespace bitwright {
namespace {

bool reaches_only_outputs(const Model& model, ValueId id) {
  return std::ranges::all_of(model[id].uses, [&](Use use) {
    return use.slot == 0 && has(model[use.node], Trait::type_agnostic) &&
           reaches_only_outputs(model, model[use.node].output());
  });
}

void run_round_softmax_input(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  for (const NodeId id : rewriter.nodes()) {
    const auto record = model[id].is("Softmax") ? rewriter.records().read({id, 0}) : std::nullopt;
    if (!record) continue;
    const ValueId output = model[id].output();
    if (!reaches_only_outputs(model, output)) {
      rewriter.offer(id, Decline{"it is not at the end of the graph"});
      continue;
    }
    Quantizer quantizer = rewriter.records().plan[*record];
    float& scale = quantizer.encoding.scales[0];
    if (is_power_of_two(scale)) continue;
    scale = std::ldexp(2.0F, std::ilogb(scale));
    quantizer.kind = Quantizer::Kind::fixed;
    rewriter.edit_records(id, [&](Records& records) {
      propagate_up(model, records, {id, 0}, quantizer);
      if (const auto own = records.written(output)) propagate_down(model, records, output, *own);
    });
  }
}

}  // namespace

Pass round_softmax_input() {
  return {.name = "round-softmax-input",
          .description = "Rounds the input scale of a quantized Softmax at the end of the graph up to a power of two",
          .run = run_round_softmax_input,
          .groups = {"scaled"},
          .records_only = true};
}

}  // namespace bitwright
