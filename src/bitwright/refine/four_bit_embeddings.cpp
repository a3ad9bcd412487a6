// The step "narrowing", which gives embedding tables and the output head 4 bits too.
#include "bitwright/quant/tables.h"
#include "bitwright/refine/step.h"

namespace bitwright {

std::size_t narrow_embeddings(const StepContext& job, Refinement& state, std::size_t /*variant*/) {
  if (!job.judge) return 0;
  std::size_t layers = 0;
  for (const NodeId id : vocabulary_nodes(job.model)) {
    const NodeRule& rule = job.rules.at(id);
    if (!info(rule.precision()).has_blocks || rule.kind > RuleKind::global || !job.takes(id, Step::narrowing)) continue;
    state.weights.erase(Layer::weight(id));
    ++layers;
  }
  state.options.narrow_vocabulary = true;
  return layers;
}

}  // namespace bitwright
