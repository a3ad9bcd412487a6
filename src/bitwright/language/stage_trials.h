/// Taking the sensitivity trials of a language model through one stage, here or on an engine's workers.
#pragma once

#include "bitwright/language/stages.h"
#include "bitwright/runtime/parcel.h"

namespace bitwright {

constexpr const char* stage_trial_service = "stage trials";

class StageTrials {
 public:
  /// `plain` is the stage in float. For the last stage, `expected` has the float model's logits, and else it is null.
  StageTrials(const ModelStage& stage, const Model& plain, const Activations* expected, const Context& context);

  /// Returns how many calls of `run` should overlap.
  int width() const { return workers_ ? workers_->width() : context_.workers(); }
  /// Advances a trial through the stage, or through its `changed` form unless that is null. The last stage returns each
  /// sequence's KL instead. Calls may overlap.
  std::vector<double> run(Activations& trial, const Model* changed) const;

  /// A worker answers trials with this.
  static Service serve(const Unpacker& setup, const Context& context);

 private:
  std::vector<double> run_on_worker(Activations& trial, const Model* changed) const;

  const ModelStage& stage_;
  const Activations* expected_;
  const Context& context_;
  std::optional<Session> plain_;
  std::optional<WorkerPool> workers_;
};

}  // namespace bitwright
