/// Trying cures, by quantizing the float model again with each.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/compare/layers.h"
#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/measure/split.h"
#include "bitwright/plan/step.h"
#include "bitwright/plan/target.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {

/// It says how B was made, as far as that is known.
struct Provenance {
  Target target = load_target();
  /// If empty, one is made up that gives each layer the precision that it has in B.
  std::optional<Mapping> mapping;
  RewriteOptions rewrites;
  /// Remedies are calibrated and refined on these.
  CalibrationData given;
  RefineOptions refining;
  /// With a mapping, these steps were tried on B.
  std::vector<StepReport> steps;
};

/// `model` is A as the user gave it, and `other` is B. Remedies are judged on some of the `samples`.
void try_remedies(Diagnosis& diagnosis, const Model& model, const Model& other, const Tasks& tasks,
                  const SideBySide& models, const std::vector<LayerComparison>& layers, const Samples& samples,
                  const Provenance& provenance, const Context& context);

}  // namespace bitwright
