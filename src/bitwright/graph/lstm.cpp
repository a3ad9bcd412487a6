#include "bitwright/graph/lstm.h"

#include "bitwright/graph/parameters.h"

namespace bitwright {

bool is_zero_state(const Model& model, ValueId state) {
  const Tensor* constant = model.constant(state);
  return state == ValueId::none || (constant && constant->bytes().find_first_not_of('\0') == std::string_view::npos);
}

std::optional<std::string> unusual_lstm_form(const Model& model, NodeId id) {
  const Node& node = model[id];
  const Shape sequence = model[node.input(0)].type.fixed_shape().value_or(Shape{});
  if (sequence.size() != 3 || element_count(sequence) == 0) return "the shape of its input is not fixed";
  const std::int64_t directions = node.get("direction", std::string()) == "bidirectional" ? 2 : 1;
  const std::int64_t size = node.get_int("hidden_size");
  const auto is_constant = [&](int slot, const Shape& shape) {
    const Tensor* tensor = model.constant(node.input(slot));
    return tensor && tensor->type() == ElemType::float32 && tensor->shape() == shape;
  };
  if (!is_constant(1, {directions, 4 * size, sequence[2]}) || !is_constant(2, {directions, 4 * size, size}) ||
      (node.input(3) != ValueId::none && !is_constant(3, {directions, 8 * size})))
    return "its weights are not float32 constants";
  if (node.input(4) != ValueId::none && integers_of(model, node.input(4)) != Ints(sequence[1], sequence[0]))
    return "some sequences may end early";
  const auto activations = node.get("activations", std::vector<std::string>{});
  for (std::size_t i = 0; i < activations.size(); ++i) {
    if (activations[i] != (i % 3 == 0 ? "Sigmoid" : "Tanh")) return "it has unusual activations";
  }
  if (node.input(7) != ValueId::none || node.attributes.contains("clip") || node.get_int("input_forget") != 0 ||
      node.get_int("layout") != 0)
    return "it has peepholes, a clip, coupled gates or its batch first";
  return std::nullopt;
}

}  // namespace bitwright
