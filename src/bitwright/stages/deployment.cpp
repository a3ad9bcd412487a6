#include "bitwright/stages/deployment.h"

#include <algorithm>

#include "bitwright/backend/litert/write.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/measure/evaluator.h"
#include "bitwright/rewrite/fix_shapes.h"

namespace bitwright {

Model with_sample_shapes(const Model& model, const Target& target, Dataset* data, const Context& context) {
  const auto is_fixed = [](const Port& port) { return port.type.fixed_shape().has_value(); };
  if (!target.writes_tflite() || !data || data->size() == 0 || std::ranges::all_of(model.inputs(), is_fixed))
    return model;
  const Batch batch = data->read(0);
  const auto has_one_row = [](const auto& entry) { return entry.second.rank() == 0 || entry.second.shape()[0] == 1; };
  Context host = context;
  host.runtime = context.runtime.on_host();
  // An LSTM is unrolled only once its whole shape is known.
  const bool keeps_batch =
      std::ranges::none_of(model.nodes(), [&](NodeId id) { return has(model[id], Trait::recurrent); }) &&
      (std::ranges::all_of(batch.inputs, has_one_row) ||
       Evaluator(model, load_target(), host).has_independent_rows(*data));
  Model fixed = model;
  for (std::size_t i = 0; const Port& port : model.inputs()) {
    ValueType type = ValueType::of(batch.inputs.at(port.name));
    if (keeps_batch && type.dims && !type.dims->empty())
      type.dims->front() = port.type.dims ? port.type.dims->front() : Dim{};
    if (type.dims != port.type.dims)
      context.monitor().note(
          fmt::format("the input '{}' is fixed to {}, as the samples have it", port.name, to_string(type)));
    fixed.retype_input(i++, type);
  }
  derive_output_shapes(fixed);
  return fixed;
}

void require_operators_of(const Target& target, const Model& model) {
  for (const NodeId id : model.nodes()) {
    if (target.unsupported.contains(model[id].op))
      fail("{}: {} does not run the {} '{}'; export the model without it", model.source.name, target.name, model[id].op,
           model.label(id));
  }
}

void require_writable(const Model& prepared, const Target& target, const Context& context) {
  if (!target.writes_tflite()) return;
  require_operators_of(target, prepared);
  litert::write(prepared, context.runtime);
}

}  // namespace bitwright
