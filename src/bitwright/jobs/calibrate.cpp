#include "bitwright/calibrate.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/quant/prepare.h"

namespace bitwright {

Statistics calibrate(const Model& model, Dataset& data, const CollectOptions& options, const Context& context) {
  return calibrate(model, Samples::all_of(data).stream(), options, context);
}

Statistics calibrate(const Model& model, const BatchStream& batches, const CollectOptions& options,
                     const Context& context) {
  return collect_statistics(prepare(model, Preparation{}, context.runtime).model, batches, options, context);
}

Statistics merge_statistics(std::span<const Path> files, Monitor& monitor) {
  if (files.empty()) fail("there is nothing to merge; name one statistics file or more");
  Statistics merged = load_statistics(files[0]);
  for (std::size_t i = 1; i < files.size(); ++i) {
    monitor.progress("merging", i, files.size());
    const Statistics shard = load_statistics(files[i]);
    within(fmt::format("'{}' and '{}'", files[0].string(), files[i].string()), [&] { merged.merge(shard); });
    if (std::ranges::count(files.first(i), files[i]) > 0) {
      monitor.warn(fmt::format("'{}' is named twice, so its samples count double", files[i].string()));
    }
  }
  monitor.progress("merging", files.size(), files.size());
  return merged;
}

}  // namespace bitwright
