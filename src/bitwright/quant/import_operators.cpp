#include <algorithm>
#include <array>

#include "bitwright/graph/operators.h"
#include "bitwright/quant/converters.h"
#include "bitwright/quant/importer.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

constexpr int none = -1;

/// Each operand is three inputs: codes, scale and zero point.
struct IntegerOperator {
  std::string_view op;
  std::string_view float_op;
  int first_operand;
  /// None for as many as there are.
  int operands;
  int output_scale;
  int bias = none;
};

constexpr auto integer_operators = std::to_array<IntegerOperator>({
    {"QLinearConv", "Conv", 0, 2, 6, 8},
    {"QLinearMatMul", "MatMul", 0, 2, 6},
    {"QGemm", "Gemm", 0, 2, 7, 6},
    {"QLinearAdd", "Add", 0, 2, 6},
    {"QLinearMul", "Mul", 0, 2, 6},
    {"QLinearLeakyRelu", "LeakyRelu", 0, 1, 3},
    {"QLinearSigmoid", "Sigmoid", 0, 1, 3},
    {"QLinearSoftmax", "Softmax", 0, 1, 3},
    {"QLinearAveragePool", "AveragePool", 0, 1, 3},
    {"QLinearGlobalAveragePool", "GlobalAveragePool", 0, 1, 3},
    {"QLinearConcat", "Concat", 2, none, 0},
});

/// Empty unless all are constants.
std::vector<Encoding> operand_encodings(const Model& model, const Node& node, const IntegerOperator& form) {
  const std::int64_t axis = form.op == "QLinearConv" || node.get_int("transB") != 0 ? 0 : -1;
  const int count = form.operands == none ? static_cast<int>(node.inputs.size()) / 3 : form.operands;
  std::vector<Encoding> encodings;
  for (int slot = form.first_operand; std::ssize(encodings) < count; slot += 3) {
    if (node.input(slot) == ValueId::none) return {};
    const Tensor* weights = slot == 3 && has(node, Trait::product) ? model.constant(node.input(slot)) : nullptr;
    const auto encoding = encoding_from(model, node.input(slot + 1), node.input(slot + 2),
                                        model[node.input(slot)].type.elem, weights ? &weights->shape() : nullptr, axis);
    if (!encoding) return {};
    encodings.push_back(*encoding);
  }
  return encodings;
}

bool has_float_equal(const Model& model, const Node& node) {
  const bool same_softmax = node.op != "QLinearSoftmax" || node.get_int("axis", -1) == -1 ||
                            (node.get_int("opset") >= 13) == (model.opset() >= 13);
  return same_softmax && node.get_int("channels_last") == 0 && (node.op != "QGemm" || node.get("alpha", 1.0F) == 1);
}

Encoding bias_encoding(const Encoding& input, const Encoding& weights) {
  Encoding encoding{ElemType::int32, codes_of(ElemType::int32), weights.scales, 0,
                    weights.axis ? std::optional(0) : std::nullopt};
  for (float& scale : encoding.scales) scale *= input.scales[0];
  return encoding;
}

bool expand(Model& model, NodeId id, const IntegerOperator& form, ConstantPool& constants) {
  const Node& node = model[id];
  const std::vector<Encoding> encodings = operand_encodings(model, node, form);
  if (encodings.empty() || !has_float_equal(model, node) || node.output() == ValueId::none) return false;
  const auto output = encoding_from(model, node.input(form.output_scale), node.input(form.output_scale + 1),
                                    encodings[0].type, nullptr, 0);
  const ValueId bias = form.bias == none ? ValueId::none : node.input(form.bias);
  if ((!output && (form.op != "QGemm" || node.input(form.output_scale) != ValueId::none)) ||
      (bias != ValueId::none && (!model.constant(bias) || model.constant(bias)->rank() != 1))) {
    return false;
  }
  Cursor cursor = Cursor::before(model, id);
  const auto floats = [&](ValueId codes, const Encoding& encoding) {
    return cursor.dequantize(codes, encoding, model[codes].name, constants);
  };
  std::vector<ValueId> inputs;
  for (std::size_t i = 0; i < encodings.size(); ++i)
    inputs.push_back(floats(node.input(form.first_operand + 3 * i), encodings[i]));
  if (bias != ValueId::none) inputs.push_back(floats(bias, bias_encoding(encodings[0], encodings[1])));
  Attributes attributes = node.attributes;
  attributes.erase("channels_last");
  attributes.erase("opset");
  if (form.op == "QLinearSoftmax") attributes["axis"] = node.get_int("axis", -1);
  const std::string name = without_code_suffix(model[node.output()].name);
  ValueId result = cursor.add(std::string(form.float_op), inputs, name, ElemType::float32, attributes);
  const NodeId successor = model[result].producer;
  if (output) result = cursor.quantize(result, *output, name, constants);
  model.remove(id);
  succeed_in_float(model, successor, id);
  model.set_type(node.output(), {model[result].type.elem});
  produce_instead(model, result, node.output());
  return true;
}

bool gives_only_moved_values(const Node& node) {
  return has(node, Trait::moves_values) && (node.outputs.size() <= 1 || node.is("Split"));
}

/// The node now gives floats, and a Q after each gives the codes that it used to.
void quantize_outputs(Model& model, NodeId id, const Encoding& encoding, ConstantPool& constants) {
  for (std::size_t slot = 0; slot < model[id].outputs.size(); ++slot) {
    const ValueId codes = model[id].outputs[slot];
    const ValueId floats =
        model.add_value(model[id].scope, without_code_suffix(model[codes].name), {ElemType::float32});
    model.set_node_output(id, slot, floats);
    Cursor cursor = Cursor::after_definition(model, floats);
    produce_instead(model, cursor.quantize(floats, encoding, model[floats].name, constants), codes);
  }
}

}  // namespace

bool expand_integer_operators(Model& model) {
  ConstantPool constants(model);
  bool found = false;
  for (const NodeId id : model.nodes()) {
    const auto* form = std::ranges::find(integer_operators, model[id].op, &IntegerOperator::op);
    if (form != integer_operators.end()) found |= expand(model, id, *form, constants);
  }
  return found;
}

void expand_moved_codes(Model& model) {
  ConstantPool constants(model);
  for (std::vector<NodeId> pending = model.nodes(); !pending.empty();) {
    const NodeId reader = pending.back();
    pending.pop_back();
    if (!model.contains(reader) || !is_dequantize(model[reader])) continue;
    const auto encoding = converter_encoding(model, reader);
    if (!encoding || encoding->type == ElemType::int32) continue;
    const NodeId id = model[model[reader].input(0)].producer;
    if (id == NodeId::none || !gives_only_moved_values(model[id])) continue;
    // What is looked up in a table has no rounding of its own.
    const bool looks_up = data_slots(model[id]).size() == 1 && model.constant(model[id].input(0)) &&
                          model[id].outputs.size() == 1 && model.sole_consumer(model[id].output()) == reader;
    for (const int slot : data_slots(model[id])) {
      const ValueId codes = model[id].input(slot);
      const ValueId floats = Cursor::before(model, id).dequantize(codes, *encoding, model[codes].name, constants);
      model.set_input({id, slot}, floats);
      pending.push_back(model[floats].producer);
    }
    if (looks_up) {
      model.remove(reader);
      model.set_node_output(id, 0, model[reader].output());
    } else {
      quantize_outputs(model, id, *encoding, constants);
    }
  }
}

}  // namespace bitwright
