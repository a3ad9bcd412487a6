/// The library's options, from the text of the arguments. Each function throws `Error` naming the option at fault.
#pragma once

#include "arguments.h"
#include "bitwright/bitwright.h"

namespace bitwright::cli {

/// Checks the names of the rewrites too, before a large model is read.
Target target_of(const Arguments& arguments);
RewriteOptions rewrite_options(const Arguments& arguments);
RuntimeOptions runtime_options(const Arguments& arguments);
ImageOptions image_options(const Arguments& arguments);
FixedShapes fixed_shapes(const Arguments& arguments);
std::optional<Calibrator> calibrator_of(const Arguments& arguments);

QuantizeOptions quantize_options(const Arguments& arguments);
OptimizeOptions optimize_options(const Arguments& arguments);
CompareOptions compare_options(const Arguments& arguments);
ShadowOptions shadow_options(const Arguments& arguments);
TuneOptions tune_options(const Arguments& arguments);

/// The one that is named, or else one beside the output. Empty if that is a device or a pipe.
Path checkpoint_of(const Arguments& arguments);

}  // namespace bitwright::cli
