/// Building configs as `quantize` would, and finding the one that best cures the model in hand.
#pragma once

#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/measure/cost_model.h"
#include "bitwright/stages/build.h"

namespace bitwright {

struct Attempt {
  Mapping mapping;
  std::vector<StepReport> steps;
  /// These name the layers that only store their weights smaller.
  Mapping stored;
  /// One that the runtime refuses has no model.
  std::shared_ptr<JudgedModel> model;
  double bytes = 0;
  /// They are counted only for a target that cannot be timed.
  double bit_ops = 0;
  double sqnr_db = -exact_db;
  double accuracy_db = -exact_db;

  double gain_over(const Attempt& other) const { return sqnr_db == other.sqnr_db ? 0 : sqnr_db - other.sqnr_db; }
  /// The task must gain, and not only the SQNR.
  bool beats(const Attempt& other) const;
};

/// It builds configs, and scores them and the model in hand on the same samples.
class Attempts {
 public:
  Attempts(Evaluator& evaluator, const Model& in_hand, Samples judged);

  const Attempt& in_hand() const { return in_hand_; }
  std::uint64_t samples() const { return samples_; }

  Attempt attempt(const Job& job, Mapping mapping, const std::vector<StepReport>* decided);
  /// The steps are repeated as they were decided, unless the rules switch one on. They are judged again after a large
  /// gain too, since the error that is gone may have hidden theirs.
  Attempt with_rules(const Job& job, const Attempt& base, const Mapping& rules);
  /// Times it against the model in hand.
  Remedy report(Mapping rules, const Attempt& tried, const Attempt& before, Monitor& monitor) const;

 private:
  void score(Attempt& tried, std::shared_ptr<JudgedModel> model);

  Evaluator& evaluator_;
  Samples judged_;
  Attempt in_hand_;
  std::optional<MacCounts> macs_;
  std::uint64_t samples_ = 0;
};

/// Adds float fallback and then each finding's remedy to `start`, as long as each gains on top of the others and costs
/// little. Returns nothing unless that beats the model in hand.
std::optional<Remedy> find_cure(Attempts& attempts, const Job& job, const Attempt& start,
                                const std::vector<Finding>& findings);

}  // namespace bitwright
