/// Tries the steps that win accuracy back, one after another, and keeps those that do.
#pragma once

#include <functional>

#include "bitwright/measure/quality.h"
#include "bitwright/plan/factors.h"
#include "bitwright/quant/planner.h"
#include "bitwright/refine/calibration.h"

namespace bitwright {

struct Refined {
  /// It is in float, with the factors applied.
  Model model;
  std::vector<Factor> factors;
  Plan plan;
  std::vector<StepReport> steps;
};

struct RefineJob {
  const Model& model;
  const Target& target;
  const Mapping& mapping;
  PlanOptions plan_options;
  Calibration& calibration;
  /// Steps are fitted on these.
  const Samples& samples;
  const Context& context;
  const Tasks& tasks;
  /// It measures a planned model on other samples. Without it every step is kept, and none reads the samples.
  std::function<Quality(const Model&, const Plan&)> judge;
  /// If it is set, nothing is judged: the steps that were kept for a similar job are taken again.
  const std::vector<StepReport>* decided = nullptr;
};

/// Returns true if a step is on for any node that it could serve.
bool has_steps(const Model& model, const Mapping& mapping, const Target& target, Effort effort);

Refined refine(const RefineJob& job);

}  // namespace bitwright
