/// Calibrating once, for any number of quantizations; in shards, if need be.
#pragma once

#include <span>

#include "bitwright/observe/collect.h"

namespace bitwright {

/// Returns statistics of all the samples, which serve every target and calibrator. Throws `Error` for bad input.
Statistics calibrate(const Model& model, Dataset& data, const CollectOptions& options = {},
                     const Context& context = {});
Statistics calibrate(const Model& model, const BatchStream& batches, const CollectOptions& options = {},
                     const Context& context = {});

/// Returns the statistics of one pass over all the files' samples. Throws `Error` naming a file that does not belong.
Statistics merge_statistics(std::span<const Path> files, Monitor& monitor = silent());

}  // namespace bitwright
