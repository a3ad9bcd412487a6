/// Rewriting a model, float or quantized, without quantizing it.
#pragma once

#include "bitwright/options.h"
#include "bitwright/report/results.h"

namespace bitwright {

struct OptimizeOptions {
  Target target = load_target();
  RewriteOptions rewrites;
  /// Makes only this many changes, to find the one that causes a fault.
  std::optional<std::size_t> stop_after;
  /// These two are for a quantized model. By default it keeps its format, and its float inputs and outputs.
  std::optional<Format> format;
  bool integer_io = false;
  TaskChoices tasks;
};

/// The model's metadata has a log under this key, with one entry per run and "; " between them.
constexpr const char* rewrite_log_key = "bitwright.rewrites";

/// Runs the target's rewrites. A quantized model keeps its encodings. With `data`, the result is also run and timed
/// against `model`. Throws `Error` for bad input.
OptimizeResult optimize(const Model& model, const OptimizeOptions& options = {}, Dataset* data = nullptr,
                        const Context& context = {});

/// Every rewrite, in running order, and whether it is on.
RewriteList list_rewrites(const Target& target = load_target(), const RewriteOptions& options = {});

}  // namespace bitwright
