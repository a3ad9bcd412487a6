#include "bitwright/compare/view.h"

#include "bitwright/graph/names.h"
#include "bitwright/graph/operators.h"
#include "bitwright/quant/import.h"
#include "bitwright/rewrite/driver.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {

View::View(const Model& model, const Runtime& runtime)
    : graph_(model),
      plan_(import_quantization(graph_)),
      records_(plan_),
      is_quantized_(!plan_.kernels.empty() || bitwright::is_quantized(model)) {
  // A value that a rewrite replaces hands its name on, so names must tell values apart.
  for (const auto& [id, name] : unique_value_names(graph_).of) {
    if (id == ValueId::none) continue;
    graph_.set_name(id, name);
    by_name_[name] = id;
  }
  Plan none;
  canonical_ = graph_;
  rewrite(canonical_, none, enabled_passes({}), {}, runtime, {.for_quantizing = true});
  plan_.fingerprint = graph_.source.fingerprint;
  if (plan_.kernels.empty()) graph_ = canonical_;
}

ValueId View::running(ValueId id) const {
  if (static_cast<std::size_t>(id) >= graph_.value_count()) {
    const auto found = by_name_.find(canonical_[id].name);
    if (found == by_name_.end()) return ValueId::none;
    id = found->second;
  }
  // What goes into a clamp that a quantizer stands in for is never computed.
  const NodeId reader = graph_.sole_consumer(id);
  return records_.absorbed.contains(reader) ? graph_[reader].output() : id;
}

}  // namespace bitwright
