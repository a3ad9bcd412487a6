/// Trying cures, by quantizing the float model again with each.
#pragma once

#include <optional>
#include <vector>

#include "bitwright/compare/layers.h"
#include "bitwright/diagnose/diagnosis.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/plan/target.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {

/// It says how B was made, as far as that is known.
struct Provenance {
  Target target = load_target();
  /// If empty, one is made up that gives each layer the precision that it has in B.
  std::optional<Mapping> mapping;
  RewriteOptions rewrites;
  /// Remedies are calibrated on one of these two, or else on some of the samples that are compared on.
  Dataset* data = nullptr;
  const Statistics* statistics = nullptr;
};

/// `model` is A as the user gave it. `scores` are B's, one for each of `samples`.
void try_remedies(Diagnosis& diagnosis, const Model& model, const SideBySide& models,
                  const std::vector<LayerComparison>& layers, const Samples& samples,
                  const std::vector<BatchScore>& scores, const Provenance& provenance, const Context& context);

}  // namespace bitwright
