#include "bitwright/observe/observers.h"

#include <unordered_map>

#include "bitwright/graph/names.h"
#include "bitwright/graph/operators.h"
#include "bitwright/runtime/session.h"

namespace bitwright {
namespace {

constexpr std::string_view observed_suffix = ".observed";

bool is_observer(const Model& model, NodeId id, const Node& prototype) {
  if (id == NodeId::none) return false;
  const Node& node = model[id];
  return node.op == prototype.op && node.domain == prototype.domain && node.input(0) != ValueId::none &&
         node.output() != ValueId::none &&
         model[node.output()].name == model[node.input(0)].name + std::string(observed_suffix);
}

bool is_calibrated(const Model& model, ValueId id) {
  if (id == ValueId::none || model.constant(id)) return false;
  const Value& value = model[id];
  return value.used() && (value.type.elem == ElemType::float32 || value.type.elem == ElemType::float16) &&
         (value.producer == NodeId::none || following_clamp(model, value.producer) == NodeId::none);
}

}  // namespace

NodeId following_clamp(const Model& model, NodeId node) {
  if (!as_layer(model, model[node]) && !has(model[node], Trait::arithmetic)) return NodeId::none;
  const NodeId reader = model.sole_consumer(model[node].output());
  return reader != NodeId::none && clamp_bounds(model, model[reader]) ? reader : NodeId::none;
}

std::vector<ObservedValue> values_to_calibrate(const Model& model) {
  std::vector<ObservedValue> values;
  std::unordered_map<ValueId, std::size_t> positions;
  NamePool keys;
  const auto add = [&](ValueId id, std::optional<int> axis) {
    if (!is_calibrated(model, id)) return;
    if (positions.emplace(id, values.size()).second) values.push_back({id, keys.take(qualified_name(model, id))});
    if (auto& known = values[positions[id]].channel_axis; !known) known = axis;
  };
  for (const NodeId id : model.nodes()) {
    const Node& node = model[id];
    const auto layer = as_layer(model, node);
    for (const int slot : data_slots(node))
      add(node.inputs[slot], layer ? std::optional(layer->input_axis) : std::nullopt);
    if (data_slots(node).empty()) continue;
    const NodeId clamp = following_clamp(model, id);
    for (const ValueId output : model[clamp == NodeId::none ? id : clamp].outputs) {
      add(output, layer ? std::optional(layer->output_axis) : std::nullopt);
    }
  }
  return values;
}

void insert_observers(Model& model, std::span<const ObservedValue> values,
                      const std::function<Node(std::size_t)>& make) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const ValueId id = values[i].value;
    const Value& value = model[id];
    Node observer = make(i);
    if (is_observer(model, value.producer, observer) || is_observer(model, model.sole_consumer(id), observer)) continue;
    const ValueId observed = model.add_value(value.scope, value.name + std::string(observed_suffix), value.type);
    observer.inputs = {id};
    observer.outputs = {observed};
    model.opsets.emplace(observer.domain, 1);
    model.replace_uses(id, observed, model.insert_after_definition(id, std::move(observer)));
  }
}

void insert_taps(Model& model, std::span<const ObservedValue> values) {
  insert_observers(model, values, [](std::size_t position) {
    return Node{.op = std::string(tap_operator),
                .attributes = {{"tap", static_cast<std::int64_t>(position)}},
                .domain = std::string(tap_domain)};
  });
}

}  // namespace bitwright
