#include "bitwright/measure/sensitivity.h"

#include <algorithm>

#include "bitwright/graph/operators.h"
#include "bitwright/graph/region.h"
#include "bitwright/onnx/upgrade.h"

namespace bitwright {
namespace {

constexpr std::size_t most_stages = 32;

PartitionedModel::Stage stage_of(const Model& model, const std::vector<ValueId>& inputs, std::vector<ValueId> outputs) {
  PartitionedModel::Stage stage{.model = Loadable::of(model), .outputs = std::move(outputs)};
  for (std::size_t i = 0; i < inputs.size(); ++i) stage.inputs[model.inputs()[i].name] = inputs[i];
  return stage;
}

}  // namespace

Sensitivity::Sensitivity(Model model, const Tasks& tasks, Samples samples, Context context)
    : model_(std::move(model)),
      judged_(transformed(
          add_stand_ins(model_, tasks),
          [&](const auto& position) { return position ? model_.outputs()[*position].value : ValueId::none; })),
      unused_(std::move(samples)),
      context_(std::move(context)),
      partitioned_(cut(), judged_, tasks, context_) {
  partitioned_.load();
}

std::vector<PartitionedModel::Stage> Sensitivity::cut() {
  const std::vector<NodeId> nodes = model_.nodes();
  if (model_.graphs().size() > 1) {
    for (const NodeId id : nodes) places_[id] = {0, id};
    return {stage_of(models_.emplace_back(model_), transformed(model_.inputs(), &Port::value),
                     transformed(model_.outputs(), &Port::value))};
  }
  std::vector<PartitionedModel::Stage> stages;
  // This counts the reads of each computed value that are still to come.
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
    // A stage ends before a layer, so that what the runtime fuses behind a layer stays with it.
    const bool is_last = i + 1 == nodes.size();
    if (!is_last && (i + 1 - start < length || !has(model_[nodes[i + 1]], Trait::product) ||
                     !std::ranges::all_of(unread, can_pass)))
      continue;
    add_stage(std::span(nodes).subspan(start, i + 1 - start), stages);
    start = i + 1;
  }
  return stages;
}

void Sensitivity::add_stage(std::span<const NodeId> nodes, std::vector<PartitionedModel::Stage>& stages) {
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

std::size_t Sensitivity::prepare(std::size_t count) {
  // Beyond its memory the cache goes to disk, which is slow, and is worth it only for the first few batches.
  const auto has_room = [&] { return kept_bytes_ < ActivationCache::usual_budget * (partitioned_.size() < 8 ? 4 : 1); };
  // Samples are often sorted, so even a few must come from all over.
  const std::vector<std::size_t> wanted = unused_.spread(count - std::min(count, partitioned_.size())).indices;
  std::erase_if(unused_.indices, [&](std::size_t index) { return std::ranges::binary_search(wanted, index); });
  for (auto first = wanted.begin(); first != wanted.end() && has_room();) {
    const auto last = std::ranges::next(first, context_.workers(), wanted.end());
    const Samples more{unused_.dataset, {std::exchange(first, last), last}};
    std::vector<PartitionedModel::Values> batches(more.indices.size());
    for_each_batch(more.stream(), context_.workers(), "probing", context_.monitor(),
                   [&](std::size_t i, const Batch& batch) {
                     for (const Port& port : model_.inputs()) batches[i][port.value] = batch.inputs.at(port.name);
                     partitioned_.complete(batches[i]);
                   });
    // The limit is checked for each batch, so that their number does not depend on that of threads.
    for (const PartitionedModel::Values& values : batches) {
      if (has_room()) kept_bytes_ += partitioned_.keep(values);
    }
  }
  return std::min(count, partitioned_.size());
}

std::vector<BatchScore> Sensitivity::run(std::span<const Perturbation> perturbations, std::size_t first,
                                         std::size_t last) const {
  std::map<std::size_t, Model> edited;
  for (std::size_t i = 0; i < perturbations.size(); ++i) {
    if (!places_.contains(perturbations[i].node)) continue;
    const auto [stage, id] = places_.at(perturbations[i].node);
    const auto [model, is_new] = edited.try_emplace(stage, models_[stage]);
    if (is_new && !upgrade_obstacle(model->second)) upgrade_opset(model->second);
    perturb(model->second, id, perturbations[i], i);
  }
  std::map<std::size_t, Loadable> replaced;
  for (const auto& [stage, model] : edited) replaced[stage] = Loadable::of(model);
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> calls;
  return partitioned_.trial(replaced, first, last, [&](std::size_t batch, std::size_t tap, const Tensor& tensor) {
    return perturbations[tap].edit(batch, calls[{batch, tap}]++, tensor);
  });
}

}  // namespace bitwright
