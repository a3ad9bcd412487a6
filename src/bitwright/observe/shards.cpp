#include "bitwright/observe/shards.h"

#include <algorithm>
#include <atomic>

#include "bitwright/observe/shard_files.h"

namespace bitwright {
namespace {

/// A lost shard costs little, and an answer, whose size is fixed, still stands for much work.
constexpr std::size_t most_shard_batches = 256;
constexpr std::size_t most_shard_bytes = std::size_t{64} << 20;
/// Of all the shards that the job holds at one time.
constexpr std::size_t most_bytes_in_flight = std::size_t{2} << 30;

WorkerPool workers_for(const TappedModel& tapped, const nlohmann::json& files, const Context& context) {
  if (tapped.moving_average)
    fail("moving averages depend on the order of samples, so an engine cannot share them out; run without the engine");
  Packer packer;
  nlohmann::json header{{"model", packer.add(tapped.model)},
                        {"taps", nlohmann::json::array()},
                        {"folds", tapped.folds},
                        {"files", files}};
  for (const auto& [axis, has_histogram] : tapped.taps)
    header["taps"].push_back({{"axis", axis ? nlohmann::json(*axis) : nlohmann::json()}, {"histogram", has_histogram}});
  return {context, shard_service, std::move(packer), std::move(header)};
}

TappedModel tapped_model_in(const Unpacker& setup) {
  TappedModel tapped{.model = setup.model(setup["model"]), .folds = setup["folds"]};
  for (const nlohmann::json& tap : setup["taps"]) {
    const nlohmann::json& axis = tap.at("axis");
    tapped.taps.push_back({axis.is_null() ? std::nullopt : std::optional(axis.get<int>()), tap.at("histogram")});
  }
  return tapped;
}

/// As they lie in memory, which both ends lay out alike. As text, reading them would keep the job busier than its
/// workers.
template <class T>
nlohmann::json pack_plain(const std::vector<T>& items, Packer& packer) {
  static_assert(std::is_trivially_copyable_v<T>);
  return packer.add(Bytes::adopt({reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)}));
}

template <class T>
std::vector<T> plain_in(const Bytes& bytes) {
  std::vector<T> items(bytes.view.size() / sizeof(T));
  bytes.view.copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
  return items;
}

nlohmann::json pack_statistics(const TensorStatistics& statistics, Packer& packer) {
  nlohmann::json packed{{"whole", pack_plain(std::vector{statistics.whole}, packer)},
                        {"non_finite", statistics.non_finite},
                        {"channels", pack_plain(statistics.channels, packer)}};
  if (!statistics.histogram) return packed;
  for (const bool negative : {false, true}) {
    const Histogram::Side side = statistics.histogram->side(negative);
    packed["sides"].push_back({{"first", side.first_key}, {"counts", pack_plain(side.counts, packer)}});
  }
  return packed;
}

TensorStatistics statistics_in(const nlohmann::json& packed, const Unpacker& answer) {
  TensorStatistics statistics{plain_in<Extent>(answer.bytes(packed.at("whole"))).at(0), packed.at("non_finite"),
                              plain_in<Extent>(answer.bytes(packed.at("channels")))};
  if (!packed.contains("sides")) return statistics;
  Histogram& histogram = statistics.histogram.emplace();
  for (const bool negative : {false, true}) {
    const nlohmann::json& side = packed.at("sides").at(negative ? 1 : 0);
    histogram.add_side(negative, {side.at("first"), plain_in<std::uint64_t>(answer.bytes(side.at("counts")))});
  }
  return statistics;
}

Parcel pack_sightings(const std::vector<Sighting>& sightings, std::int64_t samples) {
  Packer packer;
  nlohmann::json header = nlohmann::json::array();
  for (const Sighting& sighting : sightings) {
    nlohmann::json& packed = header.emplace_back(nlohmann::json{{"first_non_finite", sighting.first_non_finite}});
    for (const TensorStatistics& fold : sighting.folds) packed["folds"].push_back(pack_statistics(fold, packer));
  }
  return packer.seal({{"taps", header}, {"samples", samples}});
}

Sighting sighting_in(const nlohmann::json& packed, const Unpacker& answer) {
  const nlohmann::json& first = packed.at("first_non_finite");
  Sighting sighting{.first_non_finite = {first.at(0), first.at(1)}};
  for (const nlohmann::json& fold : packed.at("folds")) sighting.folds.push_back(statistics_in(fold, answer));
  return sighting;
}

nlohmann::json pack_batch(const Batch& batch, std::size_t position, std::size_t fold, Packer& packer) {
  nlohmann::json inputs = nlohmann::json::object();
  for (const auto& [name, tensor] : batch.inputs) inputs[name] = packer.add(tensor);
  return {
      {"inputs", inputs}, {"source", batch.source}, {"position", position}, {"fold", fold}, {"samples", batch.samples}};
}

std::size_t input_bytes(const Batch& batch) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : batch.inputs) bytes += tensor.bytes().size();
  return bytes;
}

/// It sends shards out, and merges their answers. Calls may overlap.
class ShardPool {
 public:
  ShardPool(const TappedModel& tapped, const nlohmann::json& files, const Context& context)
      : workers_(workers_for(tapped, files, context)), merged_(blank_sightings(tapped)), mutexes_(merged_.size()) {}

  int width() const { return workers_.width(); }
  std::size_t most_bytes() const {
    return std::min(most_shard_bytes, most_bytes_in_flight / (2 * static_cast<std::size_t>(width())));
  }
  std::size_t most_batches(std::size_t total) const {
    return std::clamp(total / (2 * static_cast<std::size_t>(width())), std::size_t{1}, most_shard_batches);
  }

  /// Returns the shard's samples, or nothing if it names files that the worker does not see.
  std::optional<std::int64_t> run(const Parcel& task) {
    const Unpacker answer = workers_.run(task);
    if (!answer.header().contains("taps")) return std::nullopt;
    for (std::size_t tap = 0; tap < merged_.size(); ++tap) {
      const Sighting sighting = sighting_in(answer["taps"].at(tap), answer);
      const std::scoped_lock lock(mutexes_[tap]);
      merged_[tap].merge(sighting);
    }
    return answer["samples"].get<std::int64_t>();
  }

  std::vector<Sighting> finish() && { return std::move(merged_); }

 private:
  WorkerPool workers_;
  std::vector<Sighting> merged_;
  std::vector<std::mutex> mutexes_;
};

}  // namespace

std::vector<Sighting> collect_shards(const TappedModel& tapped, const BatchStream& batches,
                                     const std::function<std::size_t(std::size_t)>& fold_of, const Context& context) {
  ShardPool pool(tapped, nullptr, context);
  std::size_t position = 0;
  bool has_ended = false;
  const auto next_shard = [&]() -> std::optional<Task> {
    // Shards of a stream of unknown length grow as it goes on.
    const std::size_t most_batches = pool.most_batches(std::max(batches.size, position));
    Packer packer;
    nlohmann::json shard = nlohmann::json::array();
    for (std::size_t bytes = 0; !has_ended && shard.size() < most_batches && bytes < pool.most_bytes(); ++position) {
      const std::optional<Batch> batch = batches.next();
      has_ended = !batch;
      if (!batch) break;
      bytes += input_bytes(*batch);
      shard.push_back(pack_batch(*batch, position, fold_of(position), packer));
    }
    if (shard.empty()) return std::nullopt;
    return Task{[&, task = packer.seal({{"batches", shard}})] { pool.run(task); }, shard.size()};
  };
  run_tasks(next_shard, batches.size, pool.width(), "calibrating", context.monitor());
  return std::move(pool).finish();
}

std::vector<Sighting> collect_shards_from_files(const TappedModel& tapped, Dataset& data, Statistics& counts,
                                                const Context& context) {
  ShardPool pool(tapped, describe_files(data), context);
  const std::size_t length =
      std::clamp(pool.most_bytes() / (input_bytes(data.read(0)) + 1), std::size_t{1}, pool.most_batches(data.size()));
  std::mutex reading;
  const auto with_batches = [&](std::size_t first, std::size_t end) {
    const std::scoped_lock lock(reading);
    Packer packer;
    nlohmann::json shard = nlohmann::json::array();
    for (std::size_t index = first; index < end; ++index)
      shard.push_back(pack_batch(data.read(index), index, 0, packer));
    return packer.seal({{"batches", shard}});
  };
  std::atomic<std::int64_t> samples = 0;
  std::size_t position = 0;
  const auto next_shard = [&]() -> std::optional<Task> {
    const std::size_t first = std::exchange(position, std::min(position + length, data.size()));
    if (first == position) return std::nullopt;
    const auto run = [&, first, end = position] {
      const auto own = pool.run(Packer().seal({{"first", first}, {"end", end}}));
      samples += own ? *own : pool.run(with_batches(first, end)).value_or(0);
    };
    return Task{run, position - first};
  };
  run_tasks(next_shard, data.size(), pool.width(), "calibrating", context.monitor());
  counts.batches += data.size();
  counts.samples += samples;
  return std::move(pool).finish();
}

Service serve_shards(const Unpacker& setup, const Context& context) {
  const auto collector = std::make_shared<Collector>(tapped_model_in(setup), context);
  const std::shared_ptr<Dataset> data = setup["files"].is_null() ? nullptr : open_same_files(setup["files"]);
  return [collector, data](std::span<const Parcel>, const Parcel& task) {
    const Unpacker shard(task);
    const bool is_sent = shard.header().contains("batches");
    if (!is_sent && !data) return Packer().seal(nlohmann::json::object());
    collector->start_again();
    std::int64_t samples = 0;
    const auto observe = [&](const Batch& batch, std::size_t position, std::size_t fold) {
      within(batch.source, [&] { collector->observe(batch, position, fold); });
      samples += batch.samples;
    };
    if (is_sent) {
      for (const nlohmann::json& entry : shard["batches"]) {
        Batch batch{.source = entry.at("source"), .samples = entry.at("samples")};
        for (const auto& [name, tensor] : entry.at("inputs").items()) batch.inputs[name] = shard.tensor(tensor);
        observe(batch, entry.at("position"), entry.at("fold"));
      }
    } else {
      for (std::size_t index = shard["first"]; index < shard["end"]; ++index) observe(data->read(index), index, 0);
    }
    return pack_sightings(collector->take(), samples);
  };
}

}  // namespace bitwright
