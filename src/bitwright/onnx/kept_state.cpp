#include "bitwright/onnx/kept_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "bitwright/graph/lstm.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/onnx/metadata.h"
#include "bitwright/tflite/carried.h"

namespace bitwright {
namespace {

tflite::Carried carried_by(const Model& model) {
  const auto text = metadata(model, tflite::carried_key);
  return text ? tflite::parse_carried(*text) : tflite::Carried{};
}

}  // namespace

bool keeps_state(const Model& model, const Node& node) {
  return node.is("LSTM") && carried_by(model).lstms.contains(node.name);
}

bool keeps_state(const Model& model) {
  return std::ranges::any_of(model.nodes_of(GraphId::main), [&](NodeId id) { return keeps_state(model, model[id]); });
}

bool needs_kept_state(const Model& model) {
  return std::ranges::any_of(model.nodes_of(GraphId::main), [&](NodeId id) {
    return keeps_state(model, model[id]) && extent_of(model, model[id].input(0), 0) == 1;
  });
}

void rename_node(Model& model, NodeId id, const std::string& name) {
  if (keeps_state(model, model[id])) {
    tflite::Carried carried = carried_by(model);
    carried.lstms[name] = carried.lstms.at(model[id].name);
    set_metadata(model, tflite::carried_key, tflite::serialize(carried));
  }
  model.set_name(id, name);
}

StatePorts::StatePorts(Model model) : model_(std::move(model)) {
  const tflite::Carried carried = carried_by(model_);
  for (const NodeId id : model_.nodes_of(GraphId::main)) {
    if (keeps_state(model_, model_[id])) add_ports(id, carried.lstms.at(model_[id].name).cell_bound());
  }
  // Its file no longer stands for it.
  model_.source.bytes = 0;
}

void StatePorts::add_ports(NodeId id, float cell_bound) {
  const Node& node = model_[id];
  const std::int64_t size = node.get_int("hidden_size");
  const ValueType type{ElemType::float32, std::vector{Dim{1}, Dim{}, Dim{size}}};
  const auto list = [&](const Ints& values) {
    return model_.add_constant(GraphId::main, "list", Tensor::list(values));
  };
  const auto add = [&](const char* op, std::vector<ValueId> inputs) {
    const ValueId result = model_.add_value(GraphId::main, node.name + "/" + op);
    model_.insert_before(id, {op, std::move(inputs), {result}});
    return result;
  };
  // A lowered model may not know its batch, so one row of zeros is expanded to that as it runs.
  const ValueId rows = add("Add", {add("Mul", {add("Shape", {node.input(0)}), list({0, 1, 0})}), list({1, 0, 1})});
  // The outputs 1 and 2 are what the inputs 5 and 6 take.
  for (const int slot : {1, 2}) {
    const std::string name = fmt::format("bitwright/state_{}", zeros_.size());
    const ValueId input = model_.add_value(GraphId::main, name, type);
    model_.set_input({id, 4 + slot}, add("Expand", {input, rows}));
    model_.add_input(GraphId::main, {name, input, type});
    if (std::ssize(node.outputs) <= slot || node.outputs[slot] == ValueId::none)
      model_.set_node_output(id, slot, model_.add_value(GraphId::main, name + "_out", type));
    model_.add_output(GraphId::main, {name + "_out", node.outputs[slot], type});
    zeros_[name] = Tensor({1, 1, size}, std::vector<float>(size));
  }
  // One run may be too short to reach the clip, and a stream is not.
  Attributes attributes = node.attributes;
  if (std::isfinite(cell_bound)) attributes[cell_clip_attribute] = cell_bound;
  model_.set_operator(id, "LSTM", std::move(attributes));
}

StatePorts::Tensors StatePorts::take_from(std::vector<Tensor>& outputs) const {
  Tensors state;
  for (const Port& input : model_.inputs() | std::views::reverse | std::views::take(zeros_.size())) {
    state[input.name] = std::move(outputs.back());
    outputs.pop_back();
  }
  return state;
}

}  // namespace bitwright
