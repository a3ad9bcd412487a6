#include <algorithm>
#include <array>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/patch.h"
#include "bitwright/quant/lower_steps.h"

namespace bitwright {
namespace {

/// What a DQ reads, or a Q writes.
struct Codes {
  NodeId converter = NodeId::none;
  ValueId codes = ValueId::none;
  ValueId scale = ValueId::none;
  ValueId zero_point = ValueId::none;

  bool found() const { return converter != NodeId::none; }
};

Codes codes_behind(const Model& model, ValueId input) {
  const NodeId id = input == ValueId::none ? NodeId::none : model[input].producer;
  if (id == NodeId::none || !model[id].is("DequantizeLinear")) return {};
  return {id, model[id].input(0), model[id].input(1), model[id].input(2)};
}

Codes codes_after(const Model& model, ValueId output) {
  const NodeId id = model.sole_consumer(output);
  if (id == NodeId::none || !model[id].is("QuantizeLinear")) return {};
  return {id, model[id].output(), model[id].input(1), model[id].input(2)};
}

/// A static kernel, with the converters around it.
class Enclosed {
 public:
  Enclosed(const Model& model, NodeId id) : model_(model), node_(model[id]) {
    for (const int slot : data_slots(node_)) inputs.push_back(codes_behind(model, node_.inputs[slot]));
    for (const ValueId output : node_.outputs) outputs.push_back(codes_after(model, output));
    if (has(node_, Trait::product)) bias = codes_behind(model, node_.input(2));
  }

  std::vector<Codes> inputs;
  std::vector<Codes> outputs;
  Codes bias;

  /// Without its outputs. Empty if the runtime has none.
  std::optional<Node> integer_operator() const {
    if (inputs.empty() || !std::ranges::all_of(inputs, &Codes::found) || bit_width(type_of(inputs[0])) != 8)
      return std::nullopt;
    const auto like_input = [&](const Codes& codes) { return codes.found() && type_of(codes) == type_of(inputs[0]); };
    const bool gives_floats = node_.is("Gemm") && !outputs[0].found();
    if (!gives_floats && !std::ranges::all_of(outputs, like_input)) return std::nullopt;
    if (has(node_, Trait::product)) return product();
    if (!std::ranges::all_of(inputs, like_input)) return std::nullopt;
    return has(node_, Trait::moves_values) && shares_one_quantizer() ? on_codes() : contrib_operator();
  }

 private:
  ElemType type_of(const Codes& codes) const { return model_[codes.codes].type.elem; }

  bool shares_one_quantizer() const {
    const auto same = [&](const Codes& codes) {
      return codes.scale == inputs[0].scale && codes.zero_point == inputs[0].zero_point;
    };
    return std::ranges::all_of(inputs, same) && std::ranges::all_of(outputs, same);
  }

  /// Each input's codes, scale and zero point.
  Node with_operands(std::string op, std::string domain) const {
    Node fused{.op = std::move(op), .attributes = node_.attributes, .domain = std::move(domain)};
    for (const Codes& input : inputs)
      fused.inputs.insert(fused.inputs.end(), {input.codes, input.scale, input.zero_point});
    return fused;
  }

  void add_output_parameters(Node& fused, std::ptrdiff_t slot) const {
    fused.inputs.insert(fused.inputs.begin() + slot, {outputs[0].scale, outputs[0].zero_point});
  }

  std::optional<Node> product() const {
    constexpr std::ptrdiff_t after_operands = 6;
    if (node_.input(2) != ValueId::none && !bias.found()) return std::nullopt;
    if (node_.is("Gemm")) {
      Node fused = with_operands("QGemm", contrib_domain);
      fused.attributes.erase("beta");
      fused.inputs.push_back(bias.codes);
      if (outputs[0].found()) add_output_parameters(fused, after_operands + 1);
      return fused;
    }
    if (!node_.is("Conv") && !node_.is("MatMul")) return std::nullopt;
    Node fused = with_operands("QLinear" + node_.op, "");
    add_output_parameters(fused, after_operands);
    if (bias.found()) fused.inputs.push_back(bias.codes);
    return fused;
  }

  std::optional<Node> on_codes() const {
    if (node_.is("DepthToSpace") && type_of(inputs[0]) != ElemType::uint8) return std::nullopt;
    Node fused{node_.op, node_.inputs, {}, node_.attributes};
    std::ranges::transform(inputs, fused.inputs.begin(), &Codes::codes);
    return fused;
  }

  std::optional<Node> contrib_operator() const {
    constexpr auto ops = std::to_array<std::string_view>(
        {"Add", "Mul", "LeakyRelu", "Sigmoid", "AveragePool", "GlobalAveragePool", "Concat", "Softmax"});
    const auto dilated = [](std::int64_t dilation) { return dilation != 1; };
    if (std::ranges::count(ops, node_.op) == 0 || std::ranges::any_of(node_.get("dilations", Ints{}), dilated))
      return std::nullopt;
    Node fused = with_operands("QLinear" + node_.op, contrib_domain);
    fused.attributes.erase("dilations");
    if (node_.is("Softmax")) fused.attributes["opset"] = model_.opset();
    add_output_parameters(fused, node_.is("Concat") ? 0 : std::ssize(fused.inputs));
    return fused;
  }

  const Model& model_;
  const Node& node_;
};

}  // namespace

void fuse_into_integer_operators(Model& model, const Plan& plan, std::map<NodeId, ValueId>& fused_away) {
  for (const Kernel& kernel : plan.kernels) {
    const NodeId id = kernel.node;
    if (!is_narrow(kernel.precision) || !model.contains(id)) continue;
    Enclosed enclosed(model, id);
    std::optional<Node> fused = enclosed.integer_operator();
    if (!fused) continue;
    fused->outputs = model[id].outputs;
    for (std::size_t slot = 0; slot < enclosed.outputs.size(); ++slot) {
      if (!enclosed.outputs[slot].found()) continue;
      fused->outputs[slot] = enclosed.outputs[slot].codes;
      model.remove(enclosed.outputs[slot].converter);
    }
    replace_node(model, id, *std::move(fused));
    enclosed.inputs.push_back(enclosed.bias);
    for (const Codes& input : enclosed.inputs) {
      if (input.found() && model.contains(input.converter)) remove_if_dead(model, input.converter);
    }
    fused_away.erase(id);
  }
}

}  // namespace bitwright
