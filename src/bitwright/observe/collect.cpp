#include "bitwright/observe/collect.h"

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/state_inputs.h"
#include "bitwright/observe/settling.h"
#include "bitwright/observe/shards.h"
#include "bitwright/observe/tapping.h"
#include "bitwright/onnx/kept_state.h"

namespace bitwright {
namespace {

std::vector<Sighting> collect_here(const TappedModel& tapped, const BatchStream& batches,
                                   const std::function<std::size_t(std::size_t)>& fold_of,
                                   std::optional<std::size_t> least_batches, const Context& context) {
  Collector collector(tapped, context);
  if (least_batches) {
    observe_until_settled(collector, batches, fold_of, *least_batches, context);
    return collector.take();
  }
  for_each_batch(
      batches, tapped.moving_average ? 1 : context.workers(), "calibrating", context.monitor(),
      [&](std::size_t position, const Batch& batch) { collector.observe(batch, position, fold_of(position)); });
  return collector.take();
}

/// A program may reset the state that TFLite keeps, or let it run on. So each batch comes twice: from zeros, and with
/// the state that its stream has reached.
class BothStates {
 public:
  BothStates(const Model& model, BatchStream batches, const Context& context)
      : ports_(model), session_(context.open(ports_.model())), batches_(std::move(batches)) {}

  const Model& model() const { return ports_.model(); }
  BatchStream stream() { return {std::bind_front(&BothStates::next, this), 2 * batches_.size}; }

 private:
  std::optional<Batch> next() {
    if (from_zeros_) return std::exchange(from_zeros_, std::nullopt);
    while (std::optional<Batch> batch = batches_.next()) {
      Batch reset = *batch;
      run_on(*batch);
      if (batch->is_past) continue;
      reset.inputs.merge(ports_.zeros());
      from_zeros_ = std::move(reset);
      return batch;
    }
    return std::nullopt;
  }

  /// Gives the batch the state that its stream has reached, and runs it.
  void run_on(Batch& batch) {
    const bool goes_on = std::exchange(stream_, batch.stream) == batch.stream;
    batch.inputs.merge(goes_on ? ports_.take_from(outputs_) : ports_.zeros());
    if (goes_on) feed_back(model(), batch.states, outputs_, batch.inputs);
    outputs_ = within(batch.source, [&] { return run_on_samples(session_, batch.inputs); });
  }

  StatePorts ports_;
  Session session_;
  BatchStream batches_;
  std::optional<std::string> stream_;
  std::vector<Tensor> outputs_;
  std::optional<Batch> from_zeros_;
};

}  // namespace

std::vector<Statistics> collect_folds(const Model& model, const BatchStream& batches, std::size_t count,
                                      const std::function<std::size_t(std::size_t)>& fold_of,
                                      const CollectOptions& options, const Context& context) {
  std::vector folds(count,
                    Statistics{.fingerprint = model.source.fingerprint, .has_moving_average = options.moving_average});
  std::size_t position = 0;
  const auto count_next = [&] {
    std::optional<Batch> batch = batches.next();
    if (!batch || batch->is_past) return batch;
    Statistics& fold = folds.at(fold_of(position++));
    ++fold.batches;
    fold.samples += batch->samples;
    return batch;
  };
  const Tapping tapping(model);
  const std::vector<ObservedValue>& values = tapping.values();
  const BatchStream counted_batches{count_next, batches.size};
  const auto states = keeps_state(model) ? std::make_unique<BothStates>(model, counted_batches, context) : nullptr;
  const TappedModel tapped = tapping.apply(states ? states->model() : model, count, options);
  const BatchStream runs = states ? states->stream() : counted_batches;
  const auto fold_of_run = [&](std::size_t run) { return fold_of(states ? run / 2 : run); };
  std::vector<Sighting> sightings =
      tapping.spread(!context.engine ? collect_here(tapped, runs, fold_of_run, options.least_batches, context)
                     : batches.whole && batches.whole->origin() && count == 1 && !states
                         ? collect_shards_from_files(tapped, *batches.whole, folds[0], context)
                         : collect_shards(tapped, runs, fold_of_run, context));

  bool warned = false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint64_t non_finite = 0;
    for (std::size_t fold = 0; fold < count; ++fold)
      non_finite += (folds[fold].tensors[values[i].key] = std::move(sightings[i].folds[fold])).non_finite;
    if (non_finite == 0 || std::exchange(warned, true)) continue;
    context.monitor().warn(fmt::format(
        "'{}' is the first tensor with infinities or NaNs ({}), first on {}; they are left out of all ranges",
        values[i].key, counted(non_finite, "value"), sightings[i].first_non_finite.second));
  }
  return folds;
}

Statistics collect_statistics(const Model& model, const BatchStream& batches, const CollectOptions& options,
                              const Context& context) {
  return std::move(collect_folds(model, batches, 1, [](std::size_t) { return 0; }, options, context)[0]);
}

}  // namespace bitwright
