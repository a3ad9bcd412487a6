/// The rewrites before a plan is made, and after.
#pragma once

#include <vector>

#include "bitwright/core/monitor.h"
#include "bitwright/observe/statistics.h"
#include "bitwright/plan/portable.h"
#include "bitwright/quant/known.h"
#include "bitwright/rewrite/schedule.h"

namespace bitwright {

struct Prepared {
  /// In float, and ready to be observed or planned.
  Model model;
  /// How the model was quantized when it came; empty if it was not.
  Plan imported;
  Preparation preparation;
  std::vector<RewriteEvent> changes;
  /// `prepare_model` fills in these two.
  RewriteOptions rewrites;
  KnownEncodings known;
};

/// Returns the opset to which the model is raised before it is rewritten, if any.
std::optional<std::int64_t> opset_for(const Model& model, const Target& target, const RewriteOptions& options);

/// Imports any quantization, and runs the passes that change the graph. Those for every target settle first, so that
/// all targets start from the graph that `calibrate` observes.
Prepared prepare(const Model& model, const Target& target, const RewriteOptions& options, const Runtime& runtime);

/// The same graph again, from what a plan says of it.
Prepared prepare(const Model& model, const Preparation& preparation, const Runtime& runtime);

/// Runs the passes that edit the plan's records.
RewriteLog adapt(const Model& model, Plan& plan, const Target& target, const RewriteOptions& options,
                 const Runtime& runtime);

/// The options that make the graph on which the statistics were taken, if there are any.
RewriteOptions as_observed(RewriteOptions options, const Statistics* statistics);

/// The options, with the pass that makes inputs and outputs integers if that is `wanted`.
RewriteOptions with_integer_io(RewriteOptions options, bool wanted);

/// Of each input or output that this pass had to leave in float. Throws `Error` if that is all of them, unless the
/// target asked for it.
std::vector<std::string> port_warnings(const RewriteLog& log, const Plan& plan, const Target& target);

/// Passes on what the changes have to tell the user.
void tell_of(const std::vector<RewriteEvent>& changes, Monitor& monitor);

}  // namespace bitwright
