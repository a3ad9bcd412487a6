/// How hard to work at winning accuracy back, and what came of it.
#pragma once

#include <cstdint>

#include "bitwright/plan/step.h"

namespace bitwright {

struct RefineOptions {
  /// It decides the steps that no config switches on or off.
  Effort effort = Effort::normal;
  /// The Hessians that one pass over the samples gathers may take this many bytes.
  std::uint64_t memory_budget = std::uint64_t{1} << 30;
};

/// A step that had something to work on, and was tried.
struct StepReport {
  Step step = Step::rounding;
  bool kept = false;
  /// The gain is on held-out samples, over the steps that were kept before it.
  double gain_db = 0;
  /// It changed this many layers.
  std::size_t layers = 0;
  /// This form of it did best.
  std::size_t variant = 0;
};

}  // namespace bitwright
