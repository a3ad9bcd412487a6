#include "bitwright/observe/observers.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "bitwright/core/text.h"
#include "bitwright/graph/names.h"
#include "bitwright/graph/operators.h"
#include "bitwright/runtime/session.h"

namespace bitwright {
namespace {

/// An observer is known by its name, which survives saving; its output's does not, if it is one of the model's.
constexpr std::string_view observer_suffix = ".observer";

bool is_observed_by(const Model& model, ValueId id, const Node& prototype) {
  const auto& uses = model[id].uses;
  if (uses.size() != 1 || !is_observer(model, uses[0].node)) return false;
  const Node& observer = model[uses[0].node];
  return (observer.op == prototype.op && observer.domain == prototype.domain) ||
         is_observed_by(model, observer.output(), prototype);
}

bool is_calibrated(const Model& model, ValueId id) {
  if (id == ValueId::none || model.constant(id)) return false;
  const Value& value = model[id];
  return value.used() && (value.type.elem == ElemType::float32 || value.type.elem == ElemType::float16) &&
         (value.producer == NodeId::none || following_clamp(model, value.producer) == NodeId::none);
}

/// A value that no layer reads or writes has its channels where its producer's input has them.
void inherit_axes(const Model& model, std::vector<ObservedValue>& values,
                  const std::unordered_map<ValueId, std::size_t>& positions) {
  for (ObservedValue& value : values) {
    NodeId producer = model[value.value].producer;
    if (producer == NodeId::none) continue;
    const ValueId source = model[producer].input(0);
    const NodeId earlier = source == ValueId::none ? NodeId::none : model[source].producer;
    if (earlier != NodeId::none && following_clamp(model, earlier) == producer) producer = earlier;
    const Node& node = model[producer];
    if (!has(node, Trait::elementwise) && !has(node, Trait::pools) && !node.is("Concat")) continue;
    for (const ValueId input : node.inputs) {
      if (!value.channel_axis && positions.contains(input))
        value.channel_axis = values[positions.at(input)].channel_axis;
    }
  }
}

}  // namespace

bool is_observer(const Model& model, NodeId id) {
  return id != NodeId::none && model[id].inputs.size() == 1 && model[id].outputs.size() == 1 &&
         model[id].name.find(observer_suffix) != std::string::npos;
}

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
  inherit_axes(model, values, positions);
  return values;
}

std::vector<ObservedValue> float_values(const Model& model, Monitor& monitor) {
  std::vector<ValueId> computed;
  for (const GraphId graph : model.graphs()) {
    for (const Port& port : model[graph].inputs) computed.push_back(port.value);
  }
  for (const NodeId id : model.nodes()) {
    if (!is_observer(model, id)) std::ranges::remove_copy(model[id].outputs, back_inserter(computed), ValueId::none);
  }
  std::unordered_map<std::string, int> namesakes;
  for (const ValueId id : computed) ++namesakes[model[id].name];
  std::vector<ObservedValue> values;
  std::vector<std::string> untyped;
  for (const ValueId id : computed) {
    const Value& value = model[id];
    if (is_float(value.type.elem))
      values.push_back({id, namesakes[value.name] > 1 ? qualified_name(model, id) : value.name});
    if (value.type.elem == ElemType::undefined) untyped.push_back(value.name);
  }
  if (!untyped.empty()) {
    monitor.warn(
        fmt::format("not observed, as they are not known to be tensors of floats: {}", quoted_list(untyped, 3)));
  }
  return values;
}

void insert_observers(Model& model, std::span<const ObservedValue> values,
                      const std::function<Node(std::size_t)>& make) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const ValueId id = values[i].value;
    const Value& value = model[id];
    Node observer = make(i);
    if (is_observer(model, value.producer) || is_observed_by(model, id, observer)) continue;
    const ValueId observed = model.add_value(value.scope, value.name + ".observed", value.type);
    observer.name = value.name + std::string(observer_suffix);
    observer.inputs = {id};
    observer.outputs = {observed};
    model.opsets.emplace(observer.domain, 1);
    model.replace_uses(id, observed, model.insert_after_definition(id, std::move(observer)));
  }
}

Node tap_node(std::size_t number) {
  return {.op = tap_operator, .attributes = {{"tap", static_cast<std::int64_t>(number)}}, .domain = tap_domain};
}

Node tap_of(Model& model, ValueId id, std::size_t number, GraphId scope) {
  model.opsets.emplace(tap_domain, 1);
  Node tap = tap_node(number);
  tap.inputs = {id};
  tap.outputs = {model.add_value(scope, model[id].name + ".tapped", model[id].type)};
  return tap;
}

void insert_taps(Model& model, std::span<const ObservedValue> values) { insert_observers(model, values, tap_node); }

}  // namespace bitwright
