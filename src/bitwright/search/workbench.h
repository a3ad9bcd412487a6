/// One model and its samples, on which several precisions can be tried with one calibration.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "bitwright/observe/collect.h"
#include "bitwright/quant/lower.h"
#include "bitwright/quant/planner.h"
#include "bitwright/quant/prepare.h"
#include "bitwright/refine/refinery.h"
#include "bitwright/verify/verdict.h"

namespace bitwright {

/// Any of these may be null. Only one of `data`, `statistics` and `stream` may be set.
struct Evidence {
  Dataset* data = nullptr;
  Dataset* eval_data = nullptr;
  const Statistics* statistics = nullptr;
  /// As `data`, but read only once: it is spooled to disk if the verdict needs it too.
  const BatchStream* stream = nullptr;
  /// They may stand beside the others, and take precedence.
  const Encodings* encodings = nullptr;
};

struct Candidate {
  /// The float graph that the plan speaks of, and how it was made from the prepared one.
  Model model;
  std::vector<Factor> factors;
  Plan plan;
  std::vector<StepReport> steps;
  Lowered lowered;
  Verdict verdict;
  /// Once it is loaded.
  std::optional<Session> session;
  /// Of the passes that edited its records.
  RewriteLog log;

  bool uses(Precision precision) const;
  bool is_calibrated() const { return uses(Precision::w8a8) || uses(Precision::w8a16) || uses(Precision::w4a8); }
  /// Whether it was fitted to samples in any way.
  bool has_seen_samples() const { return is_calibrated() || std::ranges::any_of(steps, &StepReport::kept); }
};

class Workbench {
 public:
  /// How many candidates will be measured.
  enum class Measures : std::uint8_t { none, one, several };

  /// If any are, and there is no `eval_data`, a share of `data` is kept from calibration. With `refining`, that share
  /// also decides which steps are kept.
  Workbench(const Model& original, const Target& target, const RewriteOptions& rewrites, const Evidence& evidence,
            Measures measures, const Context& context, const std::optional<RefineOptions>& refining = {},
            double held_out_share = 0.2);

  const Model& original() const { return original_; }
  const Target& target() const { return target_; }
  const Prepared& prepared() const { return prepared_; }
  /// With a runtime that simulates, if the target is not this machine.
  const Context& context() const { return context_; }
  bool can_calibrate() const {
    return evidence_.data || evidence_.statistics || evidence_.stream || !known_.activations.empty();
  }
  bool can_measure() const { return evaluation_.dataset != nullptr; }
  const Samples& evaluation() const { return evaluation_; }
  /// Once it has begun, calibration gathers no more; so name every mapping that will be planned. Returns whether any
  /// needs it.
  bool calibrate_for(std::span<const Mapping> mappings);

  /// For a model that came quantized: its float layers compute in float from now on, with their weights in 8 bits.
  /// Returns the precision of most of the others.
  std::optional<Precision> keep_imported_layers();
  bool has_float_layers() const { return !known_.float_layers.empty(); }
  void store_float_layers_as(Precision storage) { known_.float_storage = storage; }
  /// Calibrates first, if the rules need it and that has not been done.
  Candidate plan(const Mapping& mapping, PlanOptions options = {});
  /// What `plan` would give each node.
  std::map<NodeId, Precision> precisions(const Mapping& mapping, PlanOptions options = {});
  /// The same as `plan`, and lowers it.
  Candidate build(const Mapping& mapping, const PlanOptions& options = {});
  bool can_refine(const Mapping& mapping) const;
  /// The same as `build`, after the steps that win accuracy back, if it can. Steps that are `decided` are not judged.
  Candidate refine(const Mapping& mapping, PlanOptions options = {}, const std::vector<StepReport>* decided = nullptr);
  void lower_plan(Candidate& candidate) const;
  /// Makes each attention one kernel, if the target has one and that measures faster.
  void try_fused_attention(Candidate& candidate);
  PortablePlan portable(const Candidate& candidate) const;
  /// Checks and loads it. Throws `Error` if the runtime refuses the float model too.
  void load(Candidate& candidate) const;
  void measure_speed(Candidate& candidate);
  /// For its verdict, on the evaluation samples. A candidate that has seen none of `data` gets those too.
  void measure_quality(Candidate& candidate);
  Quality measure(Candidate& candidate, const Samples& samples, std::string_view stage);
  Evaluator& evaluator();

 private:
  const Statistics* statistics_for(const Mapping& mapping);
  Calibration calibrate(const Model& model, const CollectOptions& options, bool in_halves) const;
  void check_for_lucky_samples(Candidate& candidate);
  Quality judge(const Model& model, Plan plan);
  const Session& session_of(Candidate& candidate) const;

  const Model& original_;
  const Target& target_;
  Evidence evidence_;
  Measures measures_;
  RewriteOptions rewrites_;
  Context context_;
  Prepared prepared_;
  KnownEncodings known_;
  std::unique_ptr<Dataset> spooled_;
  Samples calibration_;
  Samples evaluation_;
  std::optional<RefineOptions> refining_;
  /// Those that steps are fitted on, and those that decide whether they are kept.
  Samples fitting_;
  Samples trial_;
  CollectOptions collect_options_;
  std::optional<Calibration> collected_;
  std::optional<Refinery> refinery_;
  std::optional<Evaluator> evaluator_;
};

}  // namespace bitwright
