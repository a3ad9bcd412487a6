/// The stages that make a candidate of a mapping: plan, refine and lower.
#pragma once

#include "bitwright/measure/verdict.h"
#include "bitwright/quant/prepare.h"
#include "bitwright/refine/refine.h"

namespace bitwright {

class KeptTimes;

/// Every stage of one job reads this. It holds no state of its own.
struct Job {
  const Target& target;
  const Prepared& prepared;
  const Split& split;
  Calibration& calibration;
  Evaluator& evaluator;
  const Context& context;
  /// If it is set, the timings that decide anything come from here.
  KeptTimes* kept_times = nullptr;

  const Model& original() const { return evaluator.original(); }
  const Backend& backend() const { return evaluator.backend(); }
  bool can_calibrate() const {
    return split.calibration.dataset || split.statistics || split.stream || !prepared.known.activations.empty();
  }
  bool can_measure() const { return split.evaluation.dataset != nullptr; }
  bool can_refine(const Mapping& mapping) const;
};

/// This is one quantized form of the job's model, with what the stages have found out about it so far.
struct Candidate : Refined {
  /// It lists the passes that edited the plan.
  RewriteLog log;
  Lowered lowered;
  Verdict verdict;
  std::shared_ptr<JudgedModel> executable;

  bool is_calibrated() const;
};

/// Takes out any quantization that the model came with, and runs the target's rewrites. The graph is the one that the
/// `statistics` were taken on, if there are any. `encodings` take precedence over calibration.
Prepared prepare_model(const Model& model, const Target& target, const RewriteOptions& rewrites, const Context& context,
                       const Statistics* statistics = nullptr, const std::optional<Encodings>& encodings = {});

/// Calibrates if that is needed, plans, and runs the target's passes on the plan.
Candidate plan_candidate(const Job& job, const Mapping& mapping, PlanOptions options = {});
/// Takes the plan that the model came with, and runs the target's passes on it.
Candidate imported_candidate(const Job& job);
/// Returns the precision that such a plan gives each node, which takes far less time.
std::map<NodeId, Precision> planned_precisions(const Job& job, const Mapping& mapping, PlanOptions options = {});

/// Plans with the steps that win accuracy back, if the job has samples for them. Steps that are `decided` are not
/// judged again, and an empty list takes none.
Candidate refine_candidate(const Job& job, const Mapping& mapping, PlanOptions options = {},
                           const std::vector<StepReport>* decided = nullptr);

/// Has the back end write the plan into the model.
Candidate lower_candidate(const Job& job, Candidate candidate);

PortablePlan portable_plan(const Job& job, const Candidate& candidate);

}  // namespace bitwright
