/// How hard to work at winning accuracy back, and what came of it.
#pragma once

#include <cstdint>

#include "bitwright/plan/config.h"

namespace bitwright {

struct RefineOptions {
  /// It decides the steps that no config switches on or off.
  Effort effort = Effort::normal;
  /// In bytes, for the sums that are gathered in one pass over the samples.
  std::uint64_t memory_budget = std::uint64_t{1} << 30;
  /// Whether several mixes will be refined, so that the codes of their layers are worth keeping.
  bool keeps_codes = false;
};

/// A step that had something to work on, and was tried.
struct StepReport {
  Step step = Step::rounding;
  bool kept = false;
  /// On held-out samples, over the steps that were kept before it.
  double gain_db = 0;
  /// How many it changed.
  std::size_t layers = 0;
  /// Which of its forms did best.
  std::size_t variant = 0;
};

}  // namespace bitwright
