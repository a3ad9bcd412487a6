#include "bitwright/language/rotation.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <set>

#include "bitwright/core/convert.h"
#include "bitwright/core/spill.h"
#include "bitwright/data/dataset.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/parameters.h"
#include "bitwright/language/norms.h"
#include "bitwright/quant/tables.h"

namespace bitwright {
namespace {

/// It finds all that reads or writes the values which are sums of the embedding.
class ResidualStream {
 public:
  ResidualStream(const Model& model, NodeId table)
      : model_(model), width_(model.constant(model[table].input(0))->shape()[1]) {
    add(model[table].output());
    while (is_understood && !pending_.empty()) {
      const ValueId value = pending_.back();
      pending_.pop_back();
      is_understood = model[value].output_count == 0 && follow_producer(value) &&
                      std::ranges::all_of(model[value].uses, std::bind_front(&ResidualStream::follow_use, this));
    }
  }

  bool is_understood = true;
  /// These are layers, each with the gains that its input had, if it had any.
  std::map<NodeId, std::optional<Use>> readers;
  std::set<NodeId> writers;
  /// These constants have the stream along their last axis.
  std::set<Use> addends;

 private:
  void add(ValueId value) {
    if (value != ValueId::none && seen_.insert(value).second) pending_.push_back(value);
  }

  bool add_operand(Use use) {
    const Tensor* constant = model_.constant(model_[use.node].input(use.slot));
    constant ? static_cast<void>(addends.insert(use)) : add(model_[use.node].input(use.slot));
    return !constant || (constant->rank() > 0 && constant->shape().back() == width_);
  }

  /// It is true of a constant number, and of what a norm makes of the mean over the channels.
  bool is_row_factor(ValueId value) const {
    if (const Tensor* constant = model_.constant(value)) return constant->size() == 1;
    if (model_[value].producer == NodeId::none) return false;
    const Node& node = model_[model_[value].producer];
    const bool is_arithmetic =
        has(node, Trait::arithmetic) || node.is("Sqrt") || node.is("Reciprocal") || node.is("Cast");
    return averages_channels(node) ||
           (is_arithmetic && std::ranges::all_of(node.inputs, std::bind_front(&ResidualStream::is_row_factor, this)));
  }

  bool averages_channels(const Node& node) const {
    return node.is("ReduceMean") && integer_parameter(model_, node, "axes", 1) == Ints{-1};
  }

  bool follow_producer(ValueId value) {
    const NodeId id = model_[value].producer;
    if (id == NodeId::none) return false;
    const Node& node = model_[id];
    if (!block_obstacle(model_, node, 1)) {
      node.is("Gather") ? static_cast<void>(addends.insert({id, 0})) : static_cast<void>(writers.insert(id));
      return node.input(2) == ValueId::none || add_operand(Layer::bias(id));
    }
    if (node.is("Add")) return add_operand({id, 0}) && add_operand({id, 1});
    // The node is judged when that operand's uses are followed.
    const ValueId operand = node.input(node.is("Mul") && is_row_factor(node.input(0)) ? 1 : 0);
    add(operand);
    return operand != ValueId::none && (!is_rms_norm(node) || value != node.output());
  }

  bool follow_use(Use use) {
    const Node& node = model_[use.node];
    if (has(node, Trait::reads_shape)) return true;
    if (node.is("Pow")) {
      const NodeId next = model_.sole_consumer(node.output());
      return use.slot == 0 && number_of(model_, node.input(1)) == 2 && next != NodeId::none &&
             averages_channels(model_[next]);
    }
    if (is_rms_norm(node) && node.op.starts_with("Skip")) {
      add(node.outputs.size() > 3 ? node.outputs[3] : ValueId::none);
      if (!add_operand({use.node, 0}) || !add_operand({use.node, 1}) || node.input(3) != ValueId::none) return false;
    }
    if (const auto gain = gain_of(model_, use.node); gain && (is_rms_norm(node) || node.is("Mul")))
      return follow_gained(node.output(), gain);
    if (as_layer(model_, node)) return follow_reader(use, std::nullopt);
    add(node.output());
    if (node.is("Add")) return add_operand({use.node, 1 - use.slot});
    const bool scales = node.is("Mul") || (node.is("Div") && use.slot == 0);
    return node.is("Cast") || node.is("Identity") || (scales && is_row_factor(node.input(1 - use.slot)));
  }

  bool follow_reader(Use use, std::optional<Use> gain) {
    readers[use.node] = gain;
    return use.slot == 0 && !block_obstacle(model_, model_[use.node], 1);
  }

  bool follow_gained(ValueId value, std::optional<Use> gain) {
    const auto layers = layers_reading(model_, value);
    return layers && std::ranges::all_of(*layers, [&](NodeId id) { return follow_reader(Layer::input(id), gain); });
  }

  const Model& model_;
  std::int64_t width_;
  std::set<ValueId> seen_;
  std::vector<ValueId> pending_;
};

/// A cosine transform is nearly as flat as Hadamard's, and has any size. Random signs keep it from finding a pattern.
Tensor rotation_of_size(std::int64_t size) {
  std::seed_seq seed{size};
  std::mt19937 signs(seed);
  const auto count = static_cast<double>(size);
  std::vector<float> values;
  for (std::int64_t row = 0; row < size; ++row) {
    const double factor = (signs() % 2 == 0 ? 1 : -1) * std::sqrt(2 / count);
    for (std::int64_t column = 0; column < size; ++column)
      values.push_back(static_cast<float>(
          factor * std::cos(std::numbers::pi / (4 * count) * static_cast<double>((2 * row + 1) * (2 * column + 1)))));
  }
  return {{size, size}, std::move(values)};
}

/// Gives the input a constant of its own, of its old type.
void replace_constant(Model& model, Use use, const Tensor& tensor) {
  const ValueId old = model[use.node].input(use.slot);
  model.set_input(use, model.add_constant(model[old].scope, model[old].name,
                                          spilled_if_large(convert(tensor, model[old].type.elem))));
  model.drop_if_unused(old);
}

class Rotator {
 public:
  Rotator(Model& model, std::int64_t width, const Products& products, int workers)
      : model_(model), width_(width), rotation_(rotation_of_size(width)), products_(products), workers_(workers) {}

  /// Multiplies the constant by the gains and then by the rotation, along that axis.
  void rotate(Use use, bool is_along_first_axis, const std::optional<Use>& gain = {}) {
    const Tensor& old = constant_at(use);
    const Tensor rows = times(is_along_first_axis ? transposed(old, {1, 0}) : old, with_gains(gain));
    replace_constant(model_, use, is_along_first_axis ? transposed(rows, {1, 0}) : rows);
  }

  /// The gains cannot go into weights that a table shares. A small matrix before the head takes them.
  void rotate_tied_head(NodeId head, NodeId table, int channel_axis, const std::optional<Use>& gain) {
    const Tensor& rows = constant_at({table, 0});
    replace_constant(model_, Layer::weight(head), channel_axis == 0 ? rows : transposed(rows, {1, 0}));
    if (!gain) return;
    const ValueId input = model_[head].input(0);
    const Tensor gains = convert(times(transposed(rotation_, {1, 0}), with_gains(gain)), rows.type());
    const ValueId gained = model_.add_value(GraphId::main, model_[input].name + "_gained", model_[input].type);
    model_.insert_before(head, {"MatMul",
                                {input, model_.add_constant(GraphId::main, "rotated_gains", gains)},
                                {gained},
                                {},
                                model_.label(head) + "_gains"});
    model_.set_input(Layer::input(head), gained);
  }

 private:
  const Tensor& constant_at(Use use) const { return *model_.constant(model_[use.node].input(use.slot)); }

  Tensor with_gains(const std::optional<Use>& gain) const {
    if (!gain) return rotation_;
    const std::vector<float> gains = to_vector<float>(constant_at(*gain));
    std::vector<float> values = to_vector<float>(rotation_);
    AxisSplit(rotation_.shape(), 0).for_each([&](std::size_t index, std::size_t row) {
      values[index] *= gains.at(row);
    });
    return {rotation_.shape(), std::move(values)};
  }

  Tensor times(const Tensor& tensor, const Tensor& square) const {
    constexpr std::int64_t band = 288;
    const Tensor floats = convert(tensor, ElemType::float32);
    const std::int64_t rows = tensor.size() / width_;
    std::vector<float> values(tensor.size());
    for_each_task((rows + band - 1) / band, workers_, "rotating", silent(), [&](std::size_t i) {
      const std::int64_t top = band * static_cast<std::int64_t>(i);
      const std::int64_t height = std::min(band, rows - top);
      products_.add({&values[top * width_], height, width_}, 1, {&floats.values<float>()[top * width_], height, width_},
                    {square.values<float>().data(), width_, width_});
    });
    return {tensor.shape(), std::move(values)};
  }

  Model& model_;
  std::int64_t width_;
  Tensor rotation_;
  const Products& products_;
  int workers_;
};

}  // namespace

std::size_t rotate_residual_stream(Model& model, const Products& products, const Context& context) {
  const std::vector<NodeId> nodes = model.nodes_of(GraphId::main);
  const auto table = std::ranges::find_if(
      nodes, [&](NodeId id) { return model[id].is("Gather") && !block_obstacle(model, model[id], 16); });
  if (table == nodes.end()) return 0;
  const ResidualStream stream(model, *table);
  if (!stream.is_understood || stream.readers.empty()) return 0;
  std::map<NodeId, NodeId> table_of;
  for (const auto& [reader, head] : tied_layers(model)) table_of[head] = reader;
  const auto layer_at = [&](NodeId id) { return as_layer(model, model[id]).value_or(Layer{}); };
  Rotator rotator(model, model.constant(model[*table].input(0))->shape()[1], products, context.workers());
  for (const Use use : stream.addends) rotator.rotate(use, false);
  const std::size_t layers = stream.writers.size() + stream.readers.size();
  std::size_t done = 0;
  for (const NodeId id : stream.writers) {
    context.monitor().progress("rotating", done++, layers);
    rotator.rotate(Layer::weight(id), layer_at(id).channel_axis == 0);
  }
  for (const auto& [id, gain] : stream.readers) {
    context.monitor().progress("rotating", done++, layers);
    table_of.contains(id) && stream.addends.contains({table_of.at(id), 0})
        ? rotator.rotate_tied_head(id, table_of.at(id), layer_at(id).channel_axis, gain)
        : rotator.rotate(Layer::weight(id), layer_at(id).reduction_axis == 0, gain);
  }
  for (const auto& [id, gain] : stream.readers) {
    if (gain)
      replace_constant(
          model, *gain,
          broadcast_to(Tensor::scalar(1.0F), model.constant(model[gain->node].input(gain->slot))->shape()));
  }
  return layers;
}

}  // namespace bitwright
