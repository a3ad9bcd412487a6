#include "bitwright/observe/collect.h"

#include <atomic>
#include <mutex>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/observe/observers.h"

namespace bitwright {
namespace {

struct Observer {
  std::mutex mutex;
  TensorStatistics statistics;
};

}  // namespace

Statistics collect_statistics(const Model& model, const BatchStream& batches, const CollectOptions& options,
                              const Context& context) {
  const std::vector<ObservedValue> values = values_to_calibrate(model);
  std::vector<Observer> observers(values.size());
  for (Observer& observer : observers) {
    if (options.histograms) observer.statistics.histogram.emplace();
  }
  Model tapped = model;
  insert_taps(tapped, values);
  const Session session =
      context.open(tapped, {.listener = [&](std::size_t tap, const Tensor& tensor) {
                     const std::scoped_lock lock(observers.at(tap).mutex);
                     observers[tap].statistics.add(tensor, values[tap].channel_axis, options.moving_average);
                   }});

  std::atomic<std::uint64_t> batch_count = 0;
  std::atomic<std::uint64_t> sample_count = 0;
  for_each_batch(batches, options.moving_average ? 1 : context.workers(), "calibrating", context.monitor(),
                 [&](std::size_t, const Batch& batch) {
                   run_on_samples(session, batch.inputs);
                   ++batch_count;
                   sample_count += batch.samples;
                 });

  Statistics statistics{model.source.fingerprint, batch_count, sample_count, options.moving_average};
  bool warned = false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const TensorStatistics& tensor = statistics.tensors[values[i].key] = std::move(observers[i].statistics);
    if (tensor.non_finite == 0 || std::exchange(warned, true)) continue;
    context.monitor().warn(
        fmt::format("'{}' is the first tensor with infinities or NaNs ({}); they are left out of all ranges",
                    values[i].key, counted(tensor.non_finite, "value")));
  }
  return statistics;
}

}  // namespace bitwright
