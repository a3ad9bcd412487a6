/// Running a float model with a few roundings in it, from the first place where they matter.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "bitwright/data/dataset.h"
#include "bitwright/plan/encoding.h"
#include "bitwright/runtime/context.h"
#include "bitwright/verify/quality.h"

namespace bitwright {

/// One rounding, at one node.
struct Disturbance {
  enum class Place : std::uint8_t { input, output, weights };

  Place place = Place::input;
  NodeId node = NodeId::none;
  int slot = 0;
  /// Of an activation. Without one, each batch has the range of its own values.
  std::optional<Encoding> encoding;
  /// What the weights become.
  std::function<Tensor()> weights;
};

/// The model is cut into stages, and what flows between them is kept. A trial loads again only the stages that it
/// changes, and runs only those whose inputs then differ.
class Replay {
 public:
  Replay(const Model& model, Samples samples, Context context);

  /// Makes the first `count` batches ready, as far as there are any and memory allows. Returns how many are.
  std::size_t prepare(std::size_t count);
  /// The outputs against the model's own, for each ready batch from `first` to before `last`. Calls may overlap.
  std::vector<BatchScore> run(std::span<const Disturbance> roundings, std::size_t first, std::size_t last) const;

 private:
  using Values = std::map<ValueId, Tensor>;

  struct Stage {
    Model model;
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
    std::optional<Session> session;
  };

  void cut();
  void add_stage(std::span<const NodeId> nodes);
  /// Reads `changed` before `original`, and adds to `changed`.
  static void run_stage(const Stage& stage, const Session& session, const Values& original, Values& changed);
  std::vector<Tensor> outputs_of(const Values& original, const Values& changed) const;

  const Model& model_;
  Samples samples_;
  Context context_;
  std::vector<Stage> stages_;
  /// Each node's stage, and its id there.
  std::map<NodeId, std::pair<std::size_t, NodeId>> places_;
  std::vector<Values> batches_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace bitwright
