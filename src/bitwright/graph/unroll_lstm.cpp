#include "bitwright/graph/unroll_lstm.h"

#include <fmt/format.h>

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/lstm.h"
#include "bitwright/graph/parameters.h"

namespace bitwright {
namespace {

constexpr std::int64_t most_unrolled_steps = 1024;

class Unroller {
 public:
  /// Each has a row for each sequence of the batch. A state that is all zeros has no value.
  struct Results {
    ValueId steps = ValueId::none;
    ValueId hidden = ValueId::none;
    ValueId cell = ValueId::none;
  };

  Unroller(Patch& patch, const Model& model, NodeId id)
      : patch_(patch),
        model_(model),
        id_(id),
        node_(model[id]),
        sequence_(model[node_.input(0)].type.fixed_shape().value_or(Shape{})),
        size_(model.constant(node_.input(2))->shape()[2]),
        cell_clip_(node_.get(cell_clip_attribute, 0.0F)),
        rows_(reshaped(node_.input(0), {sequence_[0] * sequence_[1], sequence_[2]})) {}

  /// Its results have an axis for the direction, as the LSTM's have.
  Results direction(std::int64_t index, bool runs_backwards) {
    std::vector inputs{rows_, matrix(1, index)};
    if (const Tensor* bias = model_.constant(node_.input(3))) {
      std::vector<float> sums = to_vector<float>(bias->rows(index, index + 1));
      for (std::int64_t i = 0; i < 4 * size_; ++i) sums[i] += sums[i + 4 * size_];
      sums.resize(4 * size_);
      inputs.push_back(patch_.add_constant(model_[node_.input(3)].name, Tensor::list(sums)));
    }
    const ValueId all = patch_.add("Gemm", inputs, {{"transB", std::int64_t{1}}}, id_);
    std::vector<ValueId> steps = split(all, 0, Ints(sequence_[0], sequence_[1]));
    const ValueId recurrence = matrix(2, index);
    Results state{.hidden = initial(5, index), .cell = initial(6, index)};
    for (std::size_t i = 0; i < steps.size(); ++i) {
      ValueId& own = steps[runs_backwards ? steps.size() - 1 - i : i];
      step(state, own, recurrence);
      own = state.hidden;
    }
    return {reshaped(joined(steps, 0), {sequence_[0], 1, sequence_[1], size_}),
            reshaped(state.hidden, {1, sequence_[1], size_}), reshaped(state.cell, {1, sequence_[1], size_})};
  }

  ValueId joined(const std::vector<ValueId>& parts, std::int64_t axis) {
    return parts.size() == 1 ? parts[0] : patch_.add("Concat", parts, {{"axis", axis}});
  }

 private:
  ValueId list(const Ints& numbers) { return patch_.add_constant("shape", Tensor::list(numbers)); }
  ValueId reshaped(ValueId value, const Shape& shape) { return patch_.add("Reshape", {value, list(shape)}); }

  ValueId matrix(int slot, std::int64_t index) {
    const Tensor& all = *model_.constant(node_.input(slot));
    return patch_.add_constant(model_[node_.input(slot)].name,
                               all.rows(index, index + 1).reshaped({all.shape()[1], all.shape()[2]}));
  }

  std::vector<ValueId> split(ValueId value, std::int64_t axis, const Ints& sizes) {
    if (sizes.size() == 1) return {value};
    const auto parts = transformed(sizes, [&](auto) { return patch_.add_value("part"); });
    patch_.add_node({"Split", {value, list(sizes)}, parts, {{"axis", axis}}});
    return parts;
  }

  ValueId initial(int slot, std::int64_t index) {
    const ValueId given = node_.input(slot);
    if (is_zero_state(model_, given)) return ValueId::none;
    return reshaped(patch_.add("Slice", {given, list({index}), list({index + 1})}), {sequence_[1], size_});
  }

  /// The gates come in the order input, output, forget and cell.
  void step(Results& state, ValueId gates, ValueId recurrence) {
    if (state.hidden != ValueId::none)
      gates = patch_.add("Add", {gates, patch_.add("Gemm", {state.hidden, recurrence}, {{"transB", std::int64_t{1}}})});
    const std::vector<ValueId> halves = split(gates, 1, {3 * size_, size_});
    const std::vector<ValueId> open = split(patch_.add("Sigmoid", {halves[0]}), 1, Ints(3, size_));
    const ValueId update = patch_.add("Mul", {open[0], patch_.add("Tanh", {halves[1]})});
    state.cell =
        state.cell == ValueId::none ? update : patch_.add("Add", {patch_.add("Mul", {open[2], state.cell}), update});
    if (cell_clip_ > 0)
      state.cell = patch_.add("Clip", {state.cell, patch_.add_constant("bound", Tensor::scalar(-cell_clip_)),
                                       patch_.add_constant("bound", Tensor::scalar(cell_clip_))});
    state.hidden = patch_.add("Mul", {open[1], patch_.add("Tanh", {state.cell})});
  }

  Patch& patch_;
  const Model& model_;
  NodeId id_;
  const Node& node_;
  Shape sequence_;
  std::int64_t size_;
  float cell_clip_;
  ValueId rows_;
};

}  // namespace

std::optional<std::string> unrolling_obstacle(const Model& model, NodeId id) {
  if (extent_of(model, model[id].input(0), 0) > most_unrolled_steps)
    return fmt::format("it has over {} steps", most_unrolled_steps);
  return unusual_lstm_form(model, id);
}

void unroll_lstm(Patch& patch, const Model& model, NodeId id) {
  const Node& node = model[id];
  if (const auto obstacle = unrolling_obstacle(model, id)) fail("{}; export the model otherwise", *obstacle);
  Unroller unroller(patch, model, id);
  const std::string direction = node.get("direction", std::string());
  std::vector results{unroller.direction(0, direction == "reverse")};
  if (direction == "bidirectional") results.push_back(unroller.direction(1, true));
  const std::array members{&Unroller::Results::steps, &Unroller::Results::hidden, &Unroller::Results::cell};
  for (std::size_t slot = 0; slot < std::min(members.size(), node.outputs.size()); ++slot) {
    if (node.outputs[slot] != ValueId::none && model[node.outputs[slot]].used())
      patch.replace(node.outputs[slot], unroller.joined(transformed(results, members.at(slot)), slot == 0 ? 1 : 0));
  }
}

}  // namespace bitwright
