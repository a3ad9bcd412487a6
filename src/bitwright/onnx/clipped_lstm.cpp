#include <onnx/defs/parser.h>

#include <algorithm>
#include <stdexcept>

#include "bitwright/graph/lstm.h"
#include "bitwright/onnx/proto.h"

namespace bitwright {
namespace {

/// The weights are handed on as states, since OpenVINO's Scan reads nothing that is computed outside it.
constexpr const char* step_text = R"(
step_of_clipped_lstm(W, R, B, hidden, cell, x) => (next_W, next_R, next_B, next_hidden, next_cell, y) {
  clip = Constant<value_float = 0.0>()
  rows = Constant<value_ints = [-1, 0]>()
  first = Constant<value_ints = [0]>()
  w = Squeeze(W, first)
  r = Squeeze(R, first)
  h = Reshape(hidden, rows)
  w_bias, r_bias = Split<axis = 1, num_outputs = 2>(B)
  from_x = Gemm<transB = 1>(x, w, w_bias)
  from_h = Gemm<transB = 1>(h, r, r_bias)
  sums = Add(from_x, from_h)
  i, o, f, c = Split<axis = 1, num_outputs = 4>(sums)
  input_gate = Sigmoid(i)
  output_gate = Sigmoid(o)
  forget_gate = Sigmoid(f)
  candidate = Tanh(c)
  kept = Mul(forget_gate, cell)
  added = Mul(input_gate, candidate)
  free_cell = Add(kept, added)
  high = CastLike(clip, x)
  low = Neg(high)
  next_cell = Clip(free_cell, low, high)
  squashed = Tanh(next_cell)
  next_hidden = Mul(output_gate, squashed)
  y = Identity(next_hidden)
  next_W = Identity(W)
  next_R = Identity(R)
  next_B = Identity(B)
})";
/// These are the LSTM's inputs that the Scan takes, in its order.
constexpr std::array scanned_slots{1, 2, 3, 5, 6, 0};
constexpr int lstm_inputs = 7;

const onnx::GraphProto& plain_step() {
  static const onnx::GraphProto step = [] {
    onnx::GraphProto graph;
    if (const auto status = onnx::OnnxParser::Parse(graph, step_text); !status.IsOK())
      throw std::logic_error(status.ErrorMessage());
    return graph;
  }();
  return step;
}

/// Returns the step with names that the model does not have yet.
onnx::GraphProto new_step(const std::string& prefix, NamePool& pool) {
  std::map<std::string, std::string> names{{"", ""}};
  const auto rename = [&](std::string& name) {
    if (!names.contains(name)) names[name] = pool.take(prefix + name);
    name = names[name];
  };
  onnx::GraphProto step = plain_step();
  for (auto* ports : {step.mutable_input(), step.mutable_output()}) {
    for (auto& port : *ports) rename(*port.mutable_name());
  }
  for (auto& node : *step.mutable_node()) {
    std::ranges::for_each(*node.mutable_input(), rename);
    std::ranges::for_each(*node.mutable_output(), rename);
  }
  return step;
}

}  // namespace

void export_clipped_lstm(const Model& model, const Node& lstm, onnx::NodeProto& node, NamePool& pool) {
  if (!lstm.is("LSTM") || !lstm.attributes.contains(cell_clip_attribute) || lstm.inputs.size() != lstm_inputs) return;
  onnx::GraphProto step = new_step(node.name() + "/", pool);
  // OpenVINO infers no types for the inputs of a body.
  for (auto& port : *step.mutable_input()) write_type({model[lstm.input(0)].type.elem}, *port.mutable_type());
  step.mutable_node(0)->mutable_attribute(0)->set_f(lstm.get(cell_clip_attribute, 0.0F));
  step.mutable_node(1)->mutable_attribute(0)->set_ints(1, lstm.get_int("hidden_size"));

  node.set_op_type("Scan");
  node.clear_attribute();
  const auto inputs = std::exchange(*node.mutable_input(), {});
  const auto outputs = std::exchange(*node.mutable_output(), {});
  for (const int slot : scanned_slots) {
    node.add_input(inputs[slot]);
    // The LSTM's outputs 1 and 2 are what its inputs 5 and 6 become.
    const int result = slot == 0 ? 0 : slot - 4;
    const bool is_wanted = result >= 0 && result < outputs.size() && !outputs[result].empty();
    node.add_output(is_wanted ? outputs[result] : pool.take(node.name() + "/last"));
  }
  write_attribute("body", GraphId{}, *node.add_attribute());
  *node.mutable_attribute(0)->mutable_g() = std::move(step);
  write_attribute("num_scan_inputs", std::int64_t{1}, *node.add_attribute());
}

void import_clipped_lstm(onnx::NodeProto& node) {
  constexpr int ports = scanned_slots.size();
  if (node.op_type() != "Scan" || node.input_size() != ports || node.output_size() != ports ||
      node.attribute_size() != 2 || node.attribute(0).g().name() != plain_step().name())
    return;
  const onnx::GraphProto& step = node.attribute(0).g();
  const auto op = &onnx::NodeProto::op_type;
  if (!std::ranges::equal(step.node(), plain_step().node(), {}, op, op) || step.node(0).attribute().empty() ||
      step.node(1).attribute().empty() || step.node(1).attribute(0).ints_size() != 2)
    return;
  google::protobuf::RepeatedPtrField<onnx::AttributeProto> attributes;
  write_attribute(cell_clip_attribute, step.node(0).attribute(0).f(), *attributes.Add());
  write_attribute("hidden_size", step.node(1).attribute(0).ints(1), *attributes.Add());

  node.set_op_type("LSTM");
  node.mutable_attribute()->Swap(&attributes);
  std::array<std::string, lstm_inputs> inputs;
  for (int i = 0; i < ports; ++i) inputs.at(scanned_slots.at(i)) = node.input(i);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.mutable_output()->DeleteSubrange(0, ports - 1);
}

}  // namespace bitwright
