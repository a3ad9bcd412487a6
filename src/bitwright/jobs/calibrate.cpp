#include "bitwright/calibrate.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/data/memory.h"
#include "bitwright/measure/evaluator.h"
#include "bitwright/measure/streams.h"
#include "bitwright/quant/prepare.h"

namespace bitwright {

Statistics calibrate(const Model& model, Dataset& data, const CollectOptions& options, const Context& context) {
  return calibrate(model, Samples::all_of(data).stream(), options, context);
}

Statistics calibrate(const Model& model, const BatchStream& batches, const CollectOptions& options,
                     const Context& context) {
  const Model prepared = prepare(model, Preparation{}, context.runtime).model;
  context.monitor().phase(1, may_have_state(model) ? 3 : 1);
  if (!may_have_state(model)) return collect_statistics(prepared, batches, options, context);
  const std::unique_ptr<Dataset> data = spool(batches, context.monitor());
  Evaluator evaluator(model, load_target(), context);
  return collect_statistics(prepared, Samples::all_of(*evaluator.with_states(data.get(), context.monitor())).stream(),
                            options, context);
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
