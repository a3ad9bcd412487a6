#include "bitwright/observe/collect.h"

#include <mutex>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/observe/observers.h"

namespace bitwright {
namespace {

struct Observer {
  std::mutex mutex;
  std::vector<TensorStatistics> folds;
  /// The batch's position, and where it came from.
  std::pair<std::size_t, std::string> first_non_finite{SIZE_MAX, ""};
};

/// Taps are heard on the thread that runs the batch.
thread_local std::size_t running_fold = 0;
thread_local std::pair<std::size_t, const std::string*> running_batch;

}  // namespace

std::vector<Statistics> collect_folds(const Model& model, const BatchStream& batches, std::size_t count,
                                      const std::function<std::size_t(std::size_t)>& fold_of,
                                      const CollectOptions& options, const Context& context) {
  const std::vector<ObservedValue> values = values_to_calibrate(model);
  std::vector<Observer> observers(values.size());
  TensorStatistics blank;
  if (options.histograms) blank.histogram.emplace();
  for (Observer& observer : observers) observer.folds.assign(count, blank);
  Model tapped = model;
  insert_taps(tapped, values);
  const Session session = context.open(tapped, {.listener = [&](std::size_t tap, const Tensor& tensor) {
                                         const std::scoped_lock lock(observers.at(tap).mutex);
                                         TensorStatistics& own = observers[tap].folds[running_fold];
                                         const std::uint64_t before = own.non_finite;
                                         own.add(tensor, values[tap].channel_axis, options.moving_average);
                                         auto& first = observers[tap].first_non_finite;
                                         if (own.non_finite > before && running_batch.first < first.first)
                                           first = {running_batch.first, *running_batch.second};
                                       }});

  std::vector folds(count,
                    Statistics{.fingerprint = model.source.fingerprint, .has_moving_average = options.moving_average});
  std::mutex mutex;
  for_each_batch(batches, options.moving_average ? 1 : context.workers(), "calibrating", context.monitor(),
                 [&](std::size_t position, const Batch& batch) {
                   running_fold = fold_of(position);
                   running_batch = {position, &batch.source};
                   run_on_samples(session, batch.inputs);
                   const std::scoped_lock lock(mutex);
                   ++folds[running_fold].batches;
                   folds[running_fold].samples += batch.samples;
                 });

  bool warned = false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint64_t non_finite = 0;
    for (std::size_t fold = 0; fold < count; ++fold)
      non_finite += (folds[fold].tensors[values[i].key] = std::move(observers[i].folds[fold])).non_finite;
    if (non_finite == 0 || std::exchange(warned, true)) continue;
    context.monitor().warn(fmt::format(
        "'{}' is the first tensor with infinities or NaNs ({}), first on {}; they are left out of all ranges",
        values[i].key, counted(non_finite, "value"), observers[i].first_non_finite.second));
  }
  return folds;
}

Statistics collect_statistics(const Model& model, const BatchStream& batches, const CollectOptions& options,
                              const Context& context) {
  return std::move(collect_folds(model, batches, 1, [](std::size_t) { return 0; }, options, context)[0]);
}

}  // namespace bitwright
