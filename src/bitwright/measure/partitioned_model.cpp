#include "bitwright/measure/partitioned_model.h"

#include <algorithm>

namespace bitwright {

/// Ranking needs only this much of a task, here or on a worker.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputTask, kind, axis, holds_probabilities, is_thresholded, masked_below,
                                   holds_classes, is_ranked, compares_values, is_first)

namespace {

/// Reads `changed` before `original`, and adds to `changed`.
void run_stage(const PartitionedModel::Stage& stage, const Session& session, const PartitionedModel::Values& original,
               PartitionedModel::Values& changed) {
  Feeds feeds;
  for (const auto& [name, id] : stage.inputs) feeds[name] = (changed.contains(id) ? changed : original).at(id);
  std::vector<Tensor> results = run_on_samples(session, feeds);
  for (std::size_t i = 0; i < results.size(); ++i) changed[stage.outputs[i]] = std::move(results[i]);
}

PartitionedModel::Values values_in(const Unpacker& batch) {
  PartitionedModel::Values values;
  for (const nlohmann::json& entry : batch.header()) values[entry.at(0).get<ValueId>()] = batch.tensor(entry.at(1));
  return values;
}

}  // namespace

PartitionedModel::PartitionedModel(std::vector<Stage> stages, std::vector<ValueId> outputs, const Tasks& tasks,
                                   Context context)
    : stages_(std::move(stages)),
      outputs_(std::move(outputs)),
      tasks_{nlohmann::json(tasks.outputs).get<std::vector<OutputTask>>()},
      context_(std::move(context)),
      loaded_(stages_.size()) {
  if (!context_.engine) return;
  Packer packer;
  nlohmann::json header{{"stages", nlohmann::json::array()}, {"outputs", outputs_}, {"tasks", tasks_.outputs}};
  for (const Stage& stage : stages_)
    header["stages"].push_back({{"model", packer.add(stage.model)}, {"in", stage.inputs}, {"out", stage.outputs}});
  workers_.emplace(context_, "trials", std::move(packer), std::move(header));
}

const Session& PartitionedModel::session_of(std::size_t stage) const {
  Loaded& loaded = loaded_[stage];
  const std::scoped_lock lock(loaded.mutex);
  return loaded.session ? *loaded.session
                        : loaded.session.emplace(context_.open(stages_[stage].model, {.keeps_memory = false}));
}

void PartitionedModel::load() const {
  for_each_task(stages_.size(), context_.workers(), "loading", context_.monitor(),
                [&](std::size_t stage) { session_of(stage); });
}

void PartitionedModel::complete(Values& values) const {
  for (std::size_t i = 0; i < stages_.size(); ++i) run_stage(stages_[i], session_of(i), values, values);
}

std::uint64_t PartitionedModel::keep(const Values& values) {
  const auto tensors = transformed(values, &Values::value_type::second);
  if (workers_) {
    Packer packer;
    nlohmann::json entries = nlohmann::json::array();
    for (const auto& [id, tensor] : values) entries.push_back(nlohmann::json::array({id, packer.add(tensor)}));
    shared_batches_.push_back(workers_->share(packer.seal(entries)));
  } else {
    kept_ids_ = transformed(values, &Values::value_type::first);
    cache_.keep({this, size_}, tensors);
  }
  ++size_;
  return bytes_in(tensors);
}

PartitionedModel::Values PartitionedModel::kept(std::size_t batch) const {
  Values values;
  for (std::size_t i = 0; Tensor& tensor : cache_.find({this, batch}).value_or(std::vector<Tensor>{}))
    values[kept_ids_[i++]] = std::move(tensor);
  return values;
}

std::vector<Tensor> PartitionedModel::outputs_of(const Values& original, const Values& changed) const {
  return transformed(outputs_, [&](ValueId id) {
    return changed.contains(id) ? changed.at(id) : original.contains(id) ? original.at(id) : Tensor();
  });
}

std::vector<BatchScore> PartitionedModel::try_here(const std::map<std::size_t, Loadable>& replaced, std::size_t first,
                                                   std::size_t last, const std::function<Values(std::size_t)>& batch_at,
                                                   const Editor& editor) const {
  std::size_t batch = first;
  const SessionOptions options{
      .editor = [&](std::size_t tap, const Tensor& tensor) { return editor(batch, tap, tensor); }};
  std::map<std::size_t, Session> sessions;
  for (const auto& [stage, model] : replaced) sessions.emplace(stage, context_.open(model, options));
  std::vector<BatchScore> scores;
  for (; batch < last; ++batch) {
    const Values original = batch_at(batch);
    Values changed;
    const auto has_changed = [&](const auto& input) { return changed.contains(input.second); };
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      if (sessions.contains(i) || std::ranges::any_of(stages_[i].inputs, has_changed))
        run_stage(stages_[i], sessions.contains(i) ? sessions.at(i) : session_of(i), original, changed);
    }
    scores.push_back(score_batch(tasks_, outputs_of(original, {}), outputs_of(original, changed), {}));
    scores.back().embeddings.clear();
  }
  return scores;
}

std::vector<BatchScore> PartitionedModel::trial(const std::map<std::size_t, Loadable>& replaced, std::size_t first,
                                                std::size_t last, const Editor& editor) const {
  if (!workers_) return try_here(replaced, first, last, std::bind_front(&PartitionedModel::kept, this), editor);
  Packer packer = workers_->packer();
  nlohmann::json task = nlohmann::json::array();
  for (const auto& [stage, model] : replaced) task.push_back(nlohmann::json::array({stage, packer.add(model)}));
  const Unpacker answer = workers_->run(packer.seal(task), std::span(shared_batches_).subspan(first, last - first));
  return transformed(answer.header(), [](const nlohmann::json& packed) { return BatchScore{packed}; });
}

Service PartitionedModel::serve(const Unpacker& setup, const Context& context) {
  std::vector<Stage> stages;
  for (const nlohmann::json& stage : setup["stages"])
    stages.push_back({setup.model(stage.at("model")), stage.at("in"), stage.at("out")});
  const auto partitioned =
      std::make_shared<PartitionedModel>(std::move(stages), setup["outputs"].get<std::vector<ValueId>>(),
                                         Tasks{setup["tasks"].get<std::vector<OutputTask>>()}, context);
  return [partitioned, setup](std::span<const Parcel> data, const Parcel& parcel) {
    const Unpacker task(parcel, &setup);
    std::map<std::size_t, Loadable> replaced;
    for (const nlohmann::json& entry : task.header()) replaced[entry.at(0)] = task.model(entry.at(1));
    const auto batch_at = [&](std::size_t batch) { return values_in(Unpacker(data[batch])); };
    nlohmann::json scores = nlohmann::json::array();
    for (const BatchScore& score : partitioned->try_here(replaced, 0, data.size(), batch_at, {}))
      scores.push_back(score.sums);
    return Packer().seal(scores);
  };
}

}  // namespace bitwright
