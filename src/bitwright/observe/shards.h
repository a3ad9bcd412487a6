/// Calibration on an engine's workers: each task is a shard of batches, and its answer is their statistics.
#pragma once

#include "bitwright/observe/collector.h"
#include "bitwright/runtime/parcel.h"

namespace bitwright {

constexpr const char* shard_service = "calibration";

/// What one `Collector` would have seen.
std::vector<Sighting> collect_shards(const TappedModel& tapped, const BatchStream& batches,
                                     const std::function<std::size_t(std::size_t)>& fold_of, const Context& context);

/// The same for a whole dataset that has an origin, in one fold. A worker that sees its files reads its shard itself,
/// and any other is sent it. The batches and samples are added to those of `counts`.
std::vector<Sighting> collect_shards_from_files(const TappedModel& tapped, Dataset& data, Statistics& counts,
                                                const Context& context);

/// The worker's side.
Service serve_shards(const Unpacker& setup, const Context& context);

}  // namespace bitwright
