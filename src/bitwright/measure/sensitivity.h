/// Running a float model with a few roundings in it, from the first place where they matter.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "bitwright/data/dataset.h"
#include "bitwright/measure/partitioned_model.h"
#include "bitwright/plan/encoding.h"

namespace bitwright {

/// One rounding, at one node.
struct Perturbation {
  enum class Place : std::uint8_t { input, output, weights };

  Place place = Place::input;
  NodeId node = NodeId::none;
  int slot = 0;
  /// Of an activation. Without one, each batch has the range of its own values.
  std::optional<Encoding> encoding;
  /// What the weights become.
  std::function<Tensor()> weights;
};

/// Cuts the model into a `PartitionedModel`, and puts roundings into its stages.
class Replay {
 public:
  Replay(const Model& model, Samples samples, Context context);

  /// How many calls of `run` should overlap.
  int width() const { return pipeline_.width(); }
  /// Makes the first `count` batches ready, as far as there are any and memory allows. Returns how many are.
  std::size_t prepare(std::size_t count);
  /// The outputs against the model's own, for each ready batch from `first` to before `last`. Calls may overlap.
  std::vector<BatchScore> run(std::span<const Perturbation> roundings, std::size_t first, std::size_t last) const;

 private:
  std::vector<PartitionedModel::Stage> cut();
  /// Unless nothing reads what the nodes compute.
  void add_stage(std::span<const NodeId> nodes, std::vector<PartitionedModel::Stage>& stages);

  const Model& model_;
  Samples samples_;
  Context context_;
  std::vector<Model> models_;
  /// Each node's stage, and its id there.
  std::map<NodeId, std::pair<std::size_t, NodeId>> places_;
  PartitionedModel pipeline_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace bitwright
