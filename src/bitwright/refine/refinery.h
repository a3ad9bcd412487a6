/// Tries the steps that win accuracy back, one after another, and keeps those that do.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "bitwright/plan/factors.h"
#include "bitwright/quant/planner.h"
#include "bitwright/refine/moments.h"
#include "bitwright/refine/options.h"
#include "bitwright/verify/quality.h"

namespace bitwright {

struct Calibration {
  Statistics whole;
  /// Of the two halves of the samples that steps are fitted on. Without them, activations are not rescaled.
  std::optional<std::array<Statistics, 2>> halves;
};

struct Refined {
  /// In float, with the factors applied.
  Model model;
  std::vector<Factor> factors;
  Plan plan;
  std::vector<StepReport> steps;
};

struct RefineJob {
  Mapping mapping;
  PlanOptions plan_options;
  /// Null if no layer is static.
  const Calibration* calibration = nullptr;
  /// For a model whose weights were equalized.
  std::function<Calibration(const Model&)> calibrate;
  /// Measures a planned model on samples that no step is fitted on. Without it, every step is kept.
  std::function<Quality(const Model&, const Plan&)> judge;
  /// In place of the judge: what it made of a similar job. Only the steps that were kept then are taken.
  const std::vector<StepReport>* decided = nullptr;
};

/// Whether a step is on for any node that it could serve.
bool has_steps(const Model& model, const Mapping& mapping, const Target& target, Effort effort);

/// What it learns of the layers' inputs serves every job.
class Refinery {
 public:
  Refinery(const Model& model, const Target& target, Samples samples, const RefineOptions& options, Context context);

  /// Gathers the moments that are still missing. Call it before any jobs that overlap.
  void observe(const std::vector<NodeId>& layers, bool thoroughly);
  Refined refine(const RefineJob& job);

 private:
  class Run;

  const Model& model_;
  const Target& target_;
  Samples samples_;
  RefineOptions options_;
  Context context_;
  Products products_;
  std::set<NodeId> observed_;
  MomentsByLayer moments_;
  /// For each layer: its latest few quantizers, after a hash of what they were fitted from.
  std::map<NodeId, std::vector<std::pair<std::uint64_t, Quantizer>>> fitted_;
};

}  // namespace bitwright
