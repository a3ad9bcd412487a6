/// The stages of `quantize`. `stages/build.h` and `stages/verify.h` have them as a job runs them, on what they share.
/// Each of these four runs some by themselves, on the model as it was loaded, and throws `Error` for bad input.
#pragma once

#include "bitwright/options.h"
#include "bitwright/stages/verify.h"

namespace bitwright {

/// Returns the model after the exact float rewrites that every job starts with.
Model simplify_model(const Model& model, const Context& context = {});

/// Decides by fixed rules, and runs nothing. If the options name no precision, layers are static with `statistics`,
/// and only store their weights in 8 bits without.
PortablePlan plan_model(const Model& model, const Statistics* statistics, const QuantizeOptions& options = {},
                        const Context& context = {});

/// Writes the plan into the model that it was made for.
Model lower_model(const Model& model, const PortablePlan& plan, const Context& context = {});

/// Checks and loads `quantized`, whoever made it. With `data`, it also runs and times it against the float `model`.
/// A target that is not this machine is simulated.
Verdict verify_model(const Model& model, const Model& quantized, Dataset* data, const Context& context = {},
                     const Target& target = load_target(), const TaskChoices& tasks = {});

}  // namespace bitwright
