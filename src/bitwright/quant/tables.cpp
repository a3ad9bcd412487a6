#include "bitwright/quant/tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "bitwright/graph/operators.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/draft.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

struct Table {
  NodeId reader;
  std::vector<NodeId> heads;
};

std::vector<Table> tables_of(const Model& model) {
  std::multimap<Shape, NodeId> layers;
  std::vector<Table> tables;
  for (const NodeId id : model.nodes()) {
    const auto layer = as_layer(model, model[id]);
    if (layer && layer->weights.rank() == 2)
      layers.emplace(Shape{layer->channels, layer->weights.shape()[layer->reduction_axis]}, id);
    const std::vector<Weight> weights = model[id].is("Gather") ? weights_of(model, model[id]) : std::vector<Weight>{};
    if (!weights.empty() && weights[0].channel_axis == 0) tables.push_back({id});
  }
  for (Table& table : tables) {
    const Shape& shape = model.constant(model[table.reader].input(0))->shape();
    for (auto [layer, end] = layers.equal_range(shape); layer != end; ++layer) table.heads.push_back(layer->second);
  }
  return tables;
}

/// Compares every `row_step`-th row.
bool holds_rows(const Layer& layer, const Tensor& table, std::size_t row_step) {
  if (layer.channel_axis == 0 || layer.weights.type() != table.type()) return layer.weights == table;
  const std::size_t width = bit_width(table.type()) / 8;
  const std::string_view rows = table.bytes();
  const std::string_view columns = layer.weights.bytes();
  const auto count = static_cast<std::size_t>(layer.channels);
  const std::size_t length = table.shape()[1];
  for (std::size_t row = 0; row < count; row += row_step) {
    for (std::size_t i = 0; i < length; ++i) {
      if (rows.substr((row * length + i) * width, width) != columns.substr((i * count + row) * width, width))
        return false;
    }
  }
  return true;
}

void share_codes(Draft& draft, NodeId reader, NodeId head, const Layer& layer) {
  Plan& plan = draft.plan;
  Quantizer& own = plan.quantizers.at(static_cast<std::size_t>(plan.uses.at({reader, 0})));
  const Quantizer& weights = plan[plan.uses.at(Layer::weight(head))];
  Quantizer shared{.kind = Quantizer::Kind::weight, .encoding = weights.encoding};
  if (shared.encoding.axis) shared.encoding.axis = 0;
  // Without a pair bound, the same scales give both the same codes anyway.
  if (own.encoding.block != 0 || weights.encoding.block != 0 || own.encoding.has_four_bits() ||
      weights.encoding.has_four_bits() || (!weights.pair_sum_limit && shared.encoding == own.encoding) ||
      !holds_rows(layer, *draft.model.constant(draft.model[reader].input(0)), 1))
    return;
  const Tensor codes = encode_weights(layer, weights);
  shared.codes = layer.channel_axis == 0 ? codes : transposed(codes, {1, 0});
  own = std::move(shared);
}

}  // namespace

std::set<NodeId> vocabulary_nodes(const Model& model) {
  std::set<NodeId> nodes;
  for (const Table& table : tables_of(model)) {
    nodes.insert(table.reader);
    // In a model with many layers of that shape, the likeness is chance.
    if (table.heads.size() <= 2) nodes.insert(table.heads.begin(), table.heads.end());
  }
  return nodes;
}

std::multimap<NodeId, NodeId> tied_layers(const Model& model) {
  std::multimap<NodeId, NodeId> tied;
  for (const Table& table : tables_of(model)) {
    for (const NodeId head : table.heads) {
      const auto layer = as_layer(model, model[head]);
      // Every seventh row tells them apart, and is quicker to read.
      if (layer && holds_rows(*layer, *model.constant(model[table.reader].input(0)), 7))
        tied.emplace(table.reader, head);
    }
  }
  return tied;
}

void tie_tables(Draft& draft) {
  const Model& model = draft.model;
  for (std::set<NodeId> settled; const auto& [reader, head] : tied_layers(model)) {
    const auto layer = as_layer(model, model[head]);
    if (!layer || !draft.plan.uses.contains({reader, 0}) || draft.tensor_rule(model[reader].input(0)) ||
        !settled.insert(reader).second)
      continue;
    if (draft.plan.uses.contains(Layer::weight(head))) {
      share_codes(draft, reader, head, *layer);
    } else if (draft.rules.at(reader).kind <= RuleKind::global) {
      Kernel& kernel = *std::ranges::find(draft.plan.kernels, reader, &Kernel::node);
      kernel.precision = draft.kernels.at(head).precision;
      kernel.reason = {fmt::format("it shares its weights with '{}'", model.label(head))};
      draft.plan.uses.erase({reader, 0});
    }
  }
}

void share_float_tables(Model& model) {
  for (const auto& [reader, head] : tied_layers(model)) {
    const ValueId table = model[reader].input(0);
    const auto layer = as_layer(model, model[head]);
    if (!layer || layer->channel_axis == 0 || !model.encloses(model[table].scope, model[head].scope) ||
        !holds_rows(*layer, *model.constant(table), 1))
      continue;
    const std::string& name = model[model[head].input(1)].name;
    model.set_input(Layer::weight(head),
                    Cursor::before(model, head).add("Transpose", {table}, name, layer->weights.type()));
  }
}

}  // namespace bitwright
