/// Measuring what a few roundings do to a float model's outputs. The steps, the searches and the diagnosis all do so
/// through this class.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "bitwright/data/dataset.h"
#include "bitwright/measure/partitioned_model.h"
#include "bitwright/measure/perturbation.h"

namespace bitwright {

/// It cuts the model into stages, so that a run can start at the first stage that is perturbed.
class Sensitivity {
 public:
  /// The tasks are those of the model that this one was made from.
  Sensitivity(Model model, const Tasks& tasks, Samples samples, Context context);

  /// Returns how many calls of `run` should overlap.
  int width() const { return partitioned_.width(); }
  /// Runs the float model until `count` batches are ready, as far as there are any and the cache has room. Returns how
  /// many are.
  std::size_t prepare(std::size_t count);
  /// Scores the perturbed outputs against the model's own, on each ready batch from `first` to before `last`. Calls
  /// may overlap. Edits cannot be sent to an engine, so they need a context that has none.
  std::vector<BatchScore> run(std::span<const Perturbation> perturbations, std::size_t first, std::size_t last) const;

 private:
  std::vector<PartitionedModel::Stage> cut();
  /// Adds none if nothing reads what the nodes compute.
  void add_stage(std::span<const NodeId> nodes, std::vector<PartitionedModel::Stage>& stages);

  Model model_;
  /// Each task has an entry, which is `ValueId::none` if the model lacks its tensor.
  std::vector<ValueId> judged_;
  Samples unused_;
  Context context_;
  std::vector<Model> models_;
  /// This holds each node's stage, and its id there.
  std::map<NodeId, std::pair<std::size_t, NodeId>> places_;
  PartitionedModel partitioned_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace bitwright
