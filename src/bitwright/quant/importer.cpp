#include "bitwright/quant/importer.h"

#include "bitwright/core/spill.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/writer.h"

namespace bitwright {

bool is_cast_to(const Model& model, NodeId id, ElemType type) {
  return id != NodeId::none && model[id].is("Cast") && model[id].get_int("to") == static_cast<std::int64_t>(type);
}

void succeed_in_float(Model& model, NodeId id, NodeId integer_operator) {
  model.take_identity(id, integer_operator);
  for (const OriginId origin : model[id].origins) model.origins.at(static_cast<std::size_t>(origin)).op = model[id].op;
}

ValueId add_decoded(Model& model, ValueId codes, const Encoding& encoding) {
  Tensor values = decode(*model.constant(codes), encoding);
  if (model.source.bytes > least_spilled_bytes / 2) values = spilled_if_large(std::move(values));
  return model.add_constant(model[codes].scope, without_code_suffix(model[codes].name), values);
}

}  // namespace bitwright
