#include <algorithm>

#include "bitwright/graph/einsum.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

/// The labels of a product of a computed operand and weights, grouped as a MatMul takes them. Each group is in the
/// order in which the fewest Transposes are needed.
struct Contraction {
  std::string input;
  std::string weights;
  std::string result;
  /// In both operands and the result; in the input and the result; in both operands; in the weights and the result.
  std::string batch;
  std::string rows;
  std::string summed;
  std::string columns;

  /// Whether every label is in one of the groups, and in no operand twice.
  bool is_plain() const {
    return std::ranges::is_permutation(input, batch + rows + summed) &&
           std::ranges::is_permutation(weights, batch + summed + columns) &&
           std::ranges::is_permutation(result, batch + rows + columns) && !summed.empty() &&
           std::set(input.begin(), input.end()).size() == input.size() &&
           std::set(weights.begin(), weights.end()).size() == weights.size() && weights.find('.') == std::string::npos;
  }
};

/// An ellipsis becomes one digit for each axis that it stands for. It stays if the input's rank is not known.
Contraction contraction_of(const Equation& equation, int input_slot, std::optional<int> rank) {
  Contraction found{equation.operands[input_slot], equation.operands[1 - input_slot], equation.result};
  if (const auto axes = rank.value_or(-1) + 1 - std::ssize(found.input); axes >= 0 && axes < 10) {
    for (std::string* labels : {&found.input, &found.result}) {
      if (const std::size_t dot = labels->find('.'); dot != std::string::npos)
        labels->replace(dot, 1, "0123456789", axes);
    }
  }
  const auto is_in = [](const std::string& labels, char label) { return labels.find(label) != std::string::npos; };
  for (const char label : found.input) {
    if (is_in(found.weights, label) && !is_in(found.result, label)) found.summed += label;
    if (is_in(found.result, label)) (is_in(found.weights, label) ? found.batch : found.rows) += label;
  }
  for (const char label : found.result) {
    if (!is_in(found.input, label)) found.columns += label;
  }
  return found;
}

Ints order_of(const std::string& from, const std::string& to) {
  Ints order;
  for (const char label : to) order.push_back(static_cast<std::int64_t>(from.find(label)));
  return order;
}

class MatMulWriter {
 public:
  MatMulWriter(const Model& model, NodeId id, int input_slot, Contraction labels)
      : model_(model),
        id_(id),
        input_(model[id].input(input_slot)),
        weights_(model[id].input(1 - input_slot)),
        labels_(std::move(labels)),
        change_(model) {}

  /// Without batch labels the weights are one matrix. With them, they are a stack that multiplies single rows.
  Rewrite write() && {
    const bool is_stack = !labels_.batch.empty();
    const std::string leading = labels_.rows + labels_.batch;
    const std::string product = leading + labels_.columns;
    const bool reshapes_input = is_stack || labels_.summed.size() > 1;
    const bool reshapes_result = is_stack || labels_.columns.size() != 1;
    if (labels_.input.find('.') != std::string::npos &&
        (reshapes_input || reshapes_result || labels_.input != leading + labels_.summed || labels_.result != product))
      return Decline{"the rank of its input is not known"};
    if (broadcasts()) return Decline{"it broadcasts an axis"};

    const std::int64_t depth = element_count(extents_of(labels_.summed));
    Shape matrices = extents_of(labels_.batch);
    matrices.insert(matrices.end(), {depth, element_count(extents_of(labels_.columns))});
    const Tensor weights = transposed(*model_.constant(weights_),
                                      order_of(labels_.weights, labels_.batch + labels_.summed + labels_.columns));
    ValueId value = in_order(input_, labels_.input, leading + labels_.summed);
    if (reshapes_input) value = with_last_axes(value, leading.size(), is_stack ? Shape{1, depth} : Shape{depth});
    value = change_.add("MatMul", {value, change_.add_constant(model_[weights_].name, weights.reshaped(matrices))}, {},
                        id_);
    if (reshapes_result) value = with_last_axes(value, leading.size(), extents_of(labels_.columns));
    change_.replace(model_[id_].output(), in_order(value, product, labels_.result));
    return std::move(change_);
  }

 private:
  Shape extents_of(const std::string& labels) const {
    Shape extents;
    for (const std::int64_t axis : order_of(labels_.weights, labels))
      extents.push_back(model_.constant(weights_)->shape().at(axis));
    return extents;
  }

  bool broadcasts() const {
    return std::ranges::any_of(labels_.summed, [&](char label) {
      const std::int64_t wanted = extents_of({label})[0];
      const auto axis = static_cast<std::int64_t>(labels_.input.find(label)) - std::ssize(labels_.input);
      return extent_of(model_, input_, axis).value_or(wanted == 1 ? 0 : wanted) != wanted;
    });
  }

  ValueId in_order(ValueId value, const std::string& from, const std::string& to) {
    return from == to ? value : change_.add("Transpose", {value}, {{"perm", order_of(from, to)}});
  }

  ValueId with_last_axes(ValueId value, std::size_t kept, Shape shape) {
    shape.insert(shape.begin(), kept, 0);
    return change_.add("Reshape", {value, change_.add_constant("shape", Tensor::list(shape))});
  }

  const Model& model_;
  NodeId id_;
  ValueId input_;
  ValueId weights_;
  Contraction labels_;
  Change change_;
};

Rewrite match_einsum_to_matmul(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const std::vector<Weight> weights = weights_of(model, node);
  const auto equation = Equation::of(node);
  if (!rewriter.settings().for_quantizing || !equation || node.inputs.size() != 2 || weights.size() != 1 ||
      rewriter.records().has_any(model, id))
    return no_match;
  const int input_slot = 1 - weights[0].slot;
  Contraction labels = contraction_of(*equation, input_slot, rank_of(model, node.input(input_slot)));
  if (!labels.is_plain() || std::ssize(labels.weights) != model.constant(node.input(weights[0].slot))->rank())
    return Decline{"it is no plain matrix product"};
  return MatMulWriter(model, id, input_slot, std::move(labels)).write();
}

}  // namespace

Pass einsum_to_matmul() {
  return {.name = "einsum-to-matmul",
          .description = "Before quantizing, makes a MatMul of an Einsum with weights",
          .run = at_each({"Einsum"}, match_einsum_to_matmul),
          .revision = 2};
}

}  // namespace bitwright
