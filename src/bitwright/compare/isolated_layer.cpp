#include "bitwright/compare/isolated_layer.h"

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/graph/names.h"
#include "bitwright/graph/region.h"
#include "bitwright/quant/lower.h"

namespace bitwright {
namespace {

void copy_records(const Model& model, const Records& records, NodeId id, const Model& cut, NodeId copy, Records& into) {
  std::map<QuantizerId, QuantizerId> copies;
  const auto copy_of = [&](QuantizerId quantizer) {
    if (!copies.contains(quantizer)) copies[quantizer] = into.plan.add(records.plan[quantizer]);
    return copies[quantizer];
  };
  const Node& node = model[id];
  for (int slot = 0; slot < std::ssize(node.inputs); ++slot) {
    if (const auto quantizer = records.read({id, slot})) into.plan.uses[{copy, slot}] = copy_of(*quantizer);
  }
  for (std::size_t slot = 0; slot < node.outputs.size(); ++slot) {
    if (const auto quantizer = records.written(node.outputs[slot]))
      into.plan.values[cut[copy].outputs[slot]] = copy_of(*quantizer);
  }
  into.kernels[copy] = {.node = copy, .precision = records.precision(id)};
  if (records.absorbed.contains(id)) into.absorbed.insert(copy);
}

}  // namespace

std::optional<IsolatedLayer> isolate_layer(const Model& model, const Records& records,
                                           const std::vector<ValueId>& inputs, ValueId output) {
  const auto nodes = nodes_between(model, inputs, output);
  if (!nodes) return std::nullopt;
  Region region = cut_region(model, *nodes, {&output, 1});
  IsolatedLayer isolated{std::move(region.model)};
  Model& cut = isolated.model;
  cut.source.fingerprint = model.source.fingerprint;
  for (std::size_t i = 0; i < region.inputs.size(); ++i) {
    isolated.inputs.push_back(std::ranges::find(inputs, region.inputs[i]) - inputs.begin());
    cut.set_name(cut.inputs()[i].value, qualified_name(model, region.inputs[i]));
    if (cut.inputs()[i].type.elem == ElemType::undefined) return std::nullopt;
  }
  const std::vector<NodeId> copies = cut.nodes();
  Records own(Plan{.fingerprint = cut.source.fingerprint, .notation = records.plan.notation});
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const std::vector<ValueId>& outputs = model[(*nodes)[i]].outputs;
    for (std::size_t slot = 0; slot < outputs.size(); ++slot) {
      if (outputs[slot] != ValueId::none)
        cut.set_name(cut[copies[i]].outputs[slot], qualified_name(model, outputs[slot]));
    }
    if (!records.kernels.empty()) copy_records(model, records, (*nodes)[i], cut, copies[i], own);
  }
  if (!records.kernels.empty()) isolated.plan = std::move(own).close(cut);
  return isolated;
}

LayerRunner::LayerRunner(const IsolatedLayer& isolated, const Context& context, bool exact_products)
    : ports_(isolated.model.inputs()),
      positions_(isolated.inputs),
      session_(context.open(isolated.plan.kernels.empty() ? isolated.model : lower(isolated.model, isolated.plan).model,
                            {.exact_products = exact_products, .keeps_memory = false})) {}

Tensor LayerRunner::run(const std::vector<Tensor>& inputs) const {
  Feeds feeds;
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    const Tensor& input = inputs.at(positions_[i]);
    feeds[ports_[i].name] = is_float(input.type()) ? convert(input, ports_[i].type.elem) : input;
  }
  return session_.run(feeds)[0];
}

}  // namespace bitwright
