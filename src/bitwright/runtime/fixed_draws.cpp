#include "bitwright/runtime/fixed_draws.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "bitwright/core/convert.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/graph/operators.h"
#include "bitwright/onnx/upgrade.h"

namespace bitwright {
namespace {

bool is_drawing(const Model& model, const Node& node) {
  if (!node.is("Dropout")) return has(node, Trait::random);
  const Tensor* trains = model.constant(node.input(2));
  return trains && to_vector<float>(*trains) == std::vector{1.0F};
}

/// It replaces one random node.
class FixedDraw {
 public:
  FixedDraw(Model& model, NodeId id) : model_(model), id_(id), node_(model[id]), random_(hash_of(model.label(id))) {}

  void replace() {
    const ValueId input = node_.input(0);
    const auto usual = node_.is("Multinomial")  ? ElemType::int32
                       : input == ValueId::none ? ElemType::float32
                                                : model_[input].type.elem;
    const std::int64_t type =
        node_.get_int("dtype", static_cast<int>(usual == ElemType::undefined ? ElemType::float32 : usual));
    model_.replace_uses(node_.output(), add("Cast", {result()}, {{"to", type}}));
    model_.remove(id_);
  }

 private:
  ValueId result() {
    const ValueId input = node_.input(0);
    if (node_.is("Multinomial")) return categories(as_float(input));
    const ValueId shape =
        input == ValueId::none ? constant(Tensor::list(node_.get("shape", Ints{}))) : add("Shape", {input});
    if (node_.op.starts_with("RandomNormal"))
      return drawn(shape, std::normal_distribution(node_.get("mean", 0.0F), node_.get("scale", 1.0F)));
    const ValueId uniform =
        drawn(shape, std::uniform_real_distribution(node_.get("low", 0.0F), node_.get("high", 1.0F)));
    if (node_.is("Bernoulli")) return add("Less", {uniform, as_float(input)});
    if (!node_.is("Dropout")) return uniform;
    const ValueId ratio = node_.input(1) == ValueId::none ? constant(Tensor::scalar(0.5F)) : as_float(node_.input(1));
    const ValueId kept = add("Greater", {uniform, ratio});
    if (node_.outputs.size() > 1 && node_.outputs[1] != ValueId::none) model_.replace_uses(node_.outputs[1], kept);
    return add("Div",
               {add("Mul", {as_float(input), as_float(kept)}), add("Sub", {constant(Tensor::scalar(1.0F)), ratio})});
  }

  /// The largest of the logits, each with Gumbel noise added, is a draw from their distribution.
  ValueId categories(ValueId logits) {
    const ValueId rows = add("Reshape", {logits, constant(Tensor::list(Ints{0, 1, -1}))});
    const ValueId repeated = add("Expand", {rows, constant(Tensor::list(Ints{1, node_.get_int("sample_size", 1), 1}))});
    const ValueId noise = drawn(add("Shape", {repeated}), std::extreme_value_distribution<float>());
    return add("ArgMax", {add("Add", {repeated, noise})}, {{"axis", std::int64_t{2}}, {"keepdims", std::int64_t{0}}});
  }

  ValueId drawn(ValueId shape, auto distribution) {
    // With a prime length, no axis of a tensor lines up with the table's period.
    constexpr std::int64_t length = 32749;
    std::vector<float> table(length);
    std::ranges::generate(table, [&] { return distribution(random_); });
    const auto whole = [&](std::int64_t value) { return constant(Tensor::scalar(value)); };
    const ValueId count = add("Size", {add("Expand", {whole(0), shape})});
    const ValueId positions = add("Mod", {add("Range", {whole(0), count, whole(1)}), whole(length)});
    return add("Reshape", {add("Gather", {constant(Tensor::list(std::move(table))), positions}), shape});
  }

  ValueId as_float(ValueId id) { return add("Cast", {id}, {{"to", static_cast<std::int64_t>(ElemType::float32)}}); }
  ValueId constant(Tensor tensor) { return model_.add_constant(node_.scope, "draw", std::move(tensor)); }
  ValueId add(std::string op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    const ValueId output = model_.add_value(node_.scope, "draw");
    model_.insert_before(id_, {std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

  Model& model_;
  NodeId id_;
  Node node_;
  std::mt19937_64 random_;
};

}  // namespace

bool draws_random_numbers(const Model& model) {
  return std::ranges::any_of(model.nodes(), [&](NodeId id) { return is_drawing(model, model[id]); });
}

Model with_fixed_draws(Model model) {
  constexpr std::int64_t first_opset_with_range = 11;
  if (model.opset() < first_opset_with_range) {
    if (upgrade_obstacle(model)) return model;
    upgrade_opset(model);
  }
  for (const NodeId id : model.nodes()) {
    if (is_drawing(model, model[id])) FixedDraw(model, id).replace();
  }
  return model;
}

}  // namespace bitwright
