#include "bitwright/refine/input_statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "bitwright/core/kernels.h"
#include "bitwright/core/spill.h"
#include "bitwright/observe/observers.h"
#include "bitwright/refine/hessian.h"

namespace bitwright {
namespace {

/// With this many rows for each of a block's inputs, more would gain little.
constexpr std::int64_t rows_per_input = 8;

/// One batch gave this for one input.
struct Catch {
  std::vector<float> rows;
  std::vector<Summary> channels;
};

struct Source {
  std::vector<NodeId> readers;
  Layer layer;
  LayerMatrix matrix;
  HessianAccumulator hessian;
  std::int64_t rows_per_batch = 0;
  /// Each batch of the running wave has one, while this source is in the region.
  std::vector<Catch> catches;
  std::vector<Summary> channels;
  std::shared_ptr<InputStatistics> statistics;
};

/// Taps are heard on the thread that runs the batch.
thread_local std::size_t running_batch = 0;

void spill_couplings(std::span<Source> region) {
  std::vector<Tensor*> tensors;
  for (const Source& source : region) {
    if (!source.statistics) continue;
    for (InputStatistics::Block& block : source.statistics->blocks) tensors.push_back(&block.couplings);
  }
  spill(tensors);
}

bool is_large(std::span<const Source> sources) {
  std::uint64_t bytes = 0;
  for (const Source& source : sources) bytes += source.hessian.bytes();
  return bytes > least_spilled_bytes;
}

class Gatherer {
 public:
  Gatherer(const Model& model, const Samples& samples, const HessianOptions& options, const Products& products,
           const Context& context)
      : model_(model),
        samples_(samples.spread(options.most_batches)),
        options_(options),
        products_(products),
        context_(context),
        wave_(2 * static_cast<std::size_t>(context.workers())) {}

  void add(NodeId id) {
    const auto layer = as_layer(model_, model_[id]);
    const auto matrix = layer ? LayerMatrix::of(*layer) : std::nullopt;
    if (!layer || !matrix) return;
    const auto [tap, is_new] = taps_.try_emplace(model_[id].input(0), values_.size());
    if (is_new) values_.push_back({tap->first});
    listeners_.resize(values_.size());
    for (const std::size_t index : listeners_[tap->second]) {
      Source& other = sources_[index];
      if (!layer->convolves && !other.layer.convolves && layer->input_axis == other.layer.input_axis)
        return other.readers.push_back(id);
    }
    listeners_[tap->second].push_back(sources_.size());
    Source& source =
        sources_.emplace_back(std::vector{id}, *layer, *matrix, HessianAccumulator(*matrix, options_.largest_block));
    const std::int64_t block = source.hessian.block();
    // The many small blocks of a depthwise layer need few rows.
    const std::int64_t wanted = std::max(rows_per_input * block, std::min(options_.least_rows, 128 * block));
    source.rows_per_batch = wanted / std::ssize(samples_.indices) + 1;
  }

  InputStatisticsByLayer run() {
    if (sources_.empty()) return {};
    Model tapped = model_;
    insert_taps(tapped, values_);
    const Session session = context_.open(tapped, {.listener = [this](std::size_t tap, const Tensor& tensor) {
                                            for (const std::size_t index : listeners_.at(tap))
                                              hear(sources_[index], tensor);
                                          }});
    for (std::span<Source> rest = sources_; !rest.empty();) {
      std::size_t count = 0;
      for (std::uint64_t bytes = 0; count < rest.size(); ++count) {
        bytes += bytes_for(rest[count]);
        if (count > 0 && bytes > options_.memory_budget) break;
      }
      gather(rest.first(count), session);
      if (count < sources_.size() || is_large(sources_)) spill_couplings(rest.first(count));
      rest = rest.subspan(count);
    }
    InputStatisticsByLayer all;
    for (const Source& source : sources_) {
      for (const NodeId reader : source.statistics ? source.readers : std::vector<NodeId>{})
        all[reader] = source.statistics;
    }
    return all;
  }

 private:
  std::uint64_t bytes_for(const Source& source) const {
    return source.hessian.bytes() +
           sizeof(float) * wave_ * source.rows_per_batch * source.matrix.groups * source.matrix.depth;
  }

  void hear(Source& source, const Tensor& tensor) const {
    if (source.catches.empty() || tensor.size() == 0 ||
        tensor.rank() < (source.layer.convolves ? source.layer.weights.rank() : 1))
      return;
    const Tensor floats = single_precision(tensor);
    const AxisSplit split(floats.shape(), source.layer.input_axis);
    if (std::cmp_not_equal(split.channels, source.matrix.input_channels())) return;
    const std::vector<Summary> channels = summarize(floats.values<float>(), split);
    if (std::ranges::any_of(channels, &Summary::non_finite)) return;
    Catch& caught = source.catches[running_batch % wave_];
    caught.channels.resize(channels.size());
    for (std::size_t i = 0; i < channels.size(); ++i) caught.channels[i].merge(channels[i]);
    // In a loop, a batch comes by many times.
    if (std::ssize(caught.rows) >= source.rows_per_batch * source.matrix.groups * source.matrix.depth) return;
    append_rows(caught.rows, model_[source.readers[0]], source.layer, floats, source.rows_per_batch,
                phase_of_batch(running_batch));
  }

  void take_catches(Source& source) const {
    for (Catch& caught : source.catches) {
      source.hessian.add(caught.rows, products_);
      source.channels.resize(source.matrix.input_channels());
      for (std::size_t i = 0; i < caught.channels.size(); ++i) source.channels[i].merge(caught.channels[i]);
      caught = {};
    }
  }

  /// Batches run in waves, and their rows are added in order between two.
  void gather(std::span<Source> region, const Session& session) {
    const std::size_t total = samples_.indices.size();
    const int workers = context_.workers();
    for (Source& source : region) source.catches.resize(wave_);
    for (std::size_t first = 0; first < total; first += wave_) {
      context_.monitor().progress("observing layers", first, total);
      const auto indices = std::span(samples_.indices).subspan(first, std::min(wave_, total - first));
      const Samples wave{samples_.dataset, {indices.begin(), indices.end()}};
      for_each_batch(wave.stream(), workers, "", silent(), [&](std::size_t position, const Batch& batch) {
        running_batch = first + position;
        run_on_samples(session, batch.inputs);
      });
      for_each_task(region.size(), workers, "summing", silent(), [&](std::size_t i) { take_catches(region[i]); });
    }
    for_each_task(region.size(), workers, "factorizing", context_.monitor(), [&](std::size_t i) {
      Source& source = region[i];
      source.catches.clear();
      std::optional<InputStatistics> statistics = std::move(source.hessian).finish(products_);
      if (!statistics) return;
      for (const Summary& channel : source.channels) statistics->ranges.push_back({channel.min, channel.max});
      statistics->rows_per_batch = source.rows_per_batch;
      statistics->samples = samples_;
      source.statistics = std::make_shared<InputStatistics>(*std::move(statistics));
    });
  }

  const Model& model_;
  Samples samples_;
  const HessianOptions& options_;
  const Products& products_;
  const Context& context_;
  std::size_t wave_;
  std::vector<Source> sources_;
  std::vector<ObservedValue> values_;
  std::map<ValueId, std::size_t> taps_;
  /// Each tap is heard by these sources.
  std::vector<std::vector<std::size_t>> listeners_;
};

}  // namespace

double phase_of_batch(std::size_t position) {
  return std::fmod(static_cast<double>(position) * std::numbers::sqrt2, 1.0);
}

InputStatisticsByLayer gather_input_statistics(const Model& model, const std::vector<NodeId>& layers,
                                               const Samples& samples, const HessianOptions& options,
                                               const Products& products, const Context& context) {
  Gatherer gatherer(model, samples, options, products, context);
  for (const NodeId id : layers) gatherer.add(id);
  return gatherer.run();
}

}  // namespace bitwright
