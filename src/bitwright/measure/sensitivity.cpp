#include "bitwright/measure/sensitivity.h"

#include <algorithm>
#include <set>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/operators.h"
#include "bitwright/graph/region.h"
#include "bitwright/onnx/upgrade.h"

namespace bitwright {
namespace {

constexpr std::size_t most_stages = 32;
constexpr std::size_t most_kept_bytes = std::size_t{256} << 20;

/// Returns a value that holds the rounded numbers. No Q is written, which the runtime could fuse with what is around.
ValueId add_rounding(Model& model, ValueId id, const std::optional<Encoding>& encoding) {
  const Value& value = model[id];
  ValueId last = id;
  const auto add = [&](const char* op, std::vector<ValueId> more, const std::vector<ElemType>& types,
                       Attributes attributes = {}) {
    more.insert(more.begin(), last);
    std::vector<ValueId> outputs;
    for (const ElemType type : types) outputs.push_back(model.add_value(value.scope, value.name + ".rounded", {type}));
    model.insert_after_definition(last, {op, more, outputs, std::move(attributes)});
    last = outputs[0];
    return outputs;
  };
  const auto cast = [&](ElemType type) {
    if (model[last].type.elem != type) add("Cast", {}, {type}, {{"to", static_cast<std::int64_t>(type)}});
  };
  const auto number = [&](float constant) { return model.add_constant(value.scope, "step", Tensor::scalar(constant)); };
  const std::vector floats{ElemType::float32};
  cast(ElemType::float32);
  if (encoding) {
    add("Clip", {number(encoding->range().min), number(encoding->range().max)}, floats);
    add("Mul", {number(1 / encoding->scales[0])}, floats);
    add("Round", {}, floats);
    add("Mul", {number(encoding->scales[0])}, floats);
  } else {
    const auto codes = add("DynamicQuantizeLinear", {}, {ElemType::uint8, ElemType::float32, ElemType::uint8});
    add("DequantizeLinear", {codes[1], codes[2]}, floats);
  }
  cast(value.type.elem);
  return last;
}

void apply(const Perturbation& rounding, Model& model, NodeId id) {
  if (rounding.place == Perturbation::Place::output) {
    const ValueId output = model[id].outputs.at(rounding.slot);
    const ValueId exact = model.add_value(model[id].scope, model[output].name + ".exact", model[output].type);
    model.set_node_output(id, rounding.slot, exact);
    return model.set_node_output(model[add_rounding(model, exact, rounding.encoding)].producer, 0, output);
  }
  const ValueId input = model[id].input(rounding.slot);
  model.set_input({id, rounding.slot}, rounding.place == Perturbation::Place::input
                                           ? add_rounding(model, input, rounding.encoding)
                                           : model.add_constant(model[input].scope, model[input].name,
                                                                convert(rounding.weights(), model[input].type.elem)));
}

std::vector<ValueId> values_at(const std::vector<Port>& ports) {
  std::vector<ValueId> values;
  std::ranges::transform(ports, back_inserter(values), &Port::value);
  return values;
}

PartitionedModel::Stage stage_of(const Model& model, const std::vector<ValueId>& inputs, std::vector<ValueId> outputs) {
  PartitionedModel::Stage stage{.model = Loadable::of(model), .outputs = std::move(outputs)};
  for (std::size_t i = 0; i < inputs.size(); ++i) stage.inputs[model.inputs()[i].name] = inputs[i];
  return stage;
}

}  // namespace

Replay::Replay(const Model& model, Samples samples, Context context)
    : model_(model),
      samples_(std::move(samples)),
      context_(std::move(context)),
      pipeline_(cut(), values_at(model.outputs()), context_) {
  pipeline_.load();
}

std::vector<PartitionedModel::Stage> Replay::cut() {
  const std::vector<NodeId> nodes = model_.nodes();
  if (model_.graphs().size() > 1) {
    for (const NodeId id : nodes) places_[id] = {0, id};
    return {stage_of(models_.emplace_back(model_), values_at(model_.inputs()), values_at(model_.outputs()))};
  }
  std::vector<PartitionedModel::Stage> stages;
  // How many reads of each computed value are still to come.
  std::map<ValueId, std::size_t> unread;
  const auto can_pass = [&](const auto& entry) { return is_numeric(model_[entry.first].type.elem); };
  const std::size_t length = nodes.size() / most_stages + 1;
  std::size_t start = 0;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId input : model_[nodes[i]].inputs) {
      if (unread.contains(input) && --unread.at(input) == 0) unread.erase(input);
    }
    for (const ValueId output : model_[nodes[i]].outputs) {
      if (output != ValueId::none && !model_[output].uses.empty()) unread[output] = model_[output].uses.size();
    }
    // Before a layer, so that what the runtime fuses behind one stays with it.
    const bool is_last = i + 1 == nodes.size();
    if (!is_last && (i + 1 - start < length || !has(model_[nodes[i + 1]], Trait::product) ||
                     !std::ranges::all_of(unread, can_pass)))
      continue;
    add_stage(std::span(nodes).subspan(start, i + 1 - start), stages);
    start = i + 1;
  }
  return stages;
}

void Replay::add_stage(std::span<const NodeId> nodes, std::vector<PartitionedModel::Stage>& stages) {
  for (std::size_t i = 0; i < nodes.size(); ++i) places_[nodes[i]] = {stages.size(), static_cast<NodeId>(i)};
  std::vector<ValueId> outputs;
  for (const NodeId id : nodes) {
    for (const ValueId output : model_[id].outputs) {
      if (output == ValueId::none || !is_numeric(model_[output].type.elem)) continue;
      const auto is_later = [&](Use use) { return !places_.contains(use.node); };
      if (model_[output].output_count > 0 || std::ranges::any_of(model_[output].uses, is_later))
        outputs.push_back(output);
    }
  }
  if (outputs.empty()) {
    for (const NodeId id : nodes) places_.erase(id);
    return;
  }
  Region region = cut_region(model_, nodes, outputs);
  stages.push_back(stage_of(models_.emplace_back(std::move(region.model)), region.inputs, outputs));
}

std::size_t Replay::prepare(std::size_t count) {
  while (pipeline_.size() < std::min(count, samples_.indices.size()) && kept_bytes_ < most_kept_bytes) {
    const std::size_t first = pipeline_.size();
    const std::size_t last = std::min({count, samples_.indices.size(), first + context_.workers()});
    Samples more{samples_.dataset};
    for (std::size_t i = first; i < last; ++i) more.indices.push_back(samples_.indices[i]);
    std::vector<PartitionedModel::Values> batches(more.indices.size());
    for_each_batch(more.stream(), context_.workers(), "probing", context_.monitor(),
                   [&](std::size_t i, const Batch& batch) {
                     for (const Port& port : model_.inputs()) batches[i][port.value] = batch.inputs.at(port.name);
                     pipeline_.complete(batches[i]);
                   });
    for (PartitionedModel::Values& values : batches) {
      for (const auto& [id, tensor] : values) kept_bytes_ += tensor.bytes().size();
      pipeline_.keep(std::move(values));
    }
  }
  return std::min(count, pipeline_.size());
}

std::vector<BatchScore> Replay::run(std::span<const Perturbation> roundings, std::size_t first,
                                    std::size_t last) const {
  std::map<std::size_t, Model> edited;
  for (const Perturbation& rounding : roundings) {
    if (!places_.contains(rounding.node)) continue;
    const auto [stage, id] = places_.at(rounding.node);
    const auto [model, is_new] = edited.try_emplace(stage, models_[stage]);
    if (is_new && !upgrade_obstacle(model->second)) upgrade_opset(model->second);
    apply(rounding, model->second, id);
  }
  std::map<std::size_t, Loadable> replaced;
  for (const auto& [stage, model] : edited) replaced[stage] = Loadable::of(model);
  return pipeline_.trial(replaced, first, last);
}

}  // namespace bitwright
