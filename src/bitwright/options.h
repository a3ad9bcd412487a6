/// What the user asks of a quantization.
#pragma once

#include <map>
#include <optional>

#include "bitwright/core/monitor.h"
#include "bitwright/graph/model.h"
#include "bitwright/plan/encodings.h"
#include "bitwright/plan/mapping.h"
#include "bitwright/plan/step.h"
#include "bitwright/plan/target.h"
#include "bitwright/plan/task.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {

struct QuantizeOptions {
  /// These two override the mapping's global config. If no rule quantizes anything either, and the global rule is
  /// not set to float, the precision is chosen by measurement.
  std::optional<Precision> precision;
  std::optional<Calibrator> calibrator;
  Mapping mapping;
  Target target = load_target();
  /// Without it, a precision that is given is neither checked nor run, and all samples calibrate.
  bool verify = true;
  /// This overrides the target's.
  std::optional<Format> format;
  RewriteOptions rewrites;
  /// The result takes and returns codes where it can, and its metadata says how they are encoded.
  bool integer_io = false;
  /// A language model's GroupQueryAttention then keeps its key-value cache in 8 bits.
  bool int8_cache = false;
  /// These come from another tool. They are kept where the target allows, and else give the ranges.
  std::optional<Encodings> encodings;
  RefineOptions refining;
  /// Steps to take or to leave, whatever the effort. They override the mapping's global config.
  std::map<Step, bool> steps;
  TaskChoices tasks;
};

/// It holds the mapping and the target, with the overrides in them.
struct Request {
  Mapping mapping;
  Target target;
  /// The user has said what to quantize. Rules that only keep layers in float leave the choice to us.
  bool names_a_precision = false;
  RewriteOptions rewrites;

  Request(const QuantizeOptions& options, Monitor& monitor);
  /// Throws `Error` for a rule that does not fit the model.
  Request(const Model& model, const QuantizeOptions& options, Monitor& monitor);
};

}  // namespace bitwright
