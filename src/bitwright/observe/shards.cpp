#include "bitwright/observe/shards.h"

#include <algorithm>

namespace bitwright {
namespace {

/// A lost shard costs little, and an answer, whose size is fixed, still stands for much work.
constexpr std::size_t most_shard_batches = 256;
constexpr std::size_t most_shard_bytes = std::size_t{64} << 20;
/// Of all the shards that the job holds at one time.
constexpr std::size_t most_bytes_in_flight = std::size_t{2} << 30;

WorkerPool workers_for(const TappedModel& tapped, const Context& context) {
  Packer packer;
  nlohmann::json header{
      {"model", packer.add(tapped.model)}, {"taps", nlohmann::json::array()}, {"folds", tapped.folds}};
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

Parcel pack_sightings(const std::vector<Sighting>& sightings) {
  Packer packer;
  nlohmann::json header = nlohmann::json::array();
  for (const Sighting& sighting : sightings) {
    nlohmann::json& packed = header.emplace_back(nlohmann::json{{"first_non_finite", sighting.first_non_finite}});
    for (const TensorStatistics& fold : sighting.folds) packed["folds"].push_back(pack_statistics(fold, packer));
  }
  return packer.seal(header);
}

Sighting sighting_in(const nlohmann::json& packed, const Unpacker& answer) {
  const nlohmann::json& first = packed.at("first_non_finite");
  Sighting sighting{.first_non_finite = {first.at(0), first.at(1)}};
  for (const nlohmann::json& fold : packed.at("folds")) sighting.folds.push_back(statistics_in(fold, answer));
  return sighting;
}

}  // namespace

std::vector<Sighting> collect_shards(const TappedModel& tapped, const BatchStream& batches,
                                     const std::function<std::size_t(std::size_t)>& fold_of, const Context& context) {
  if (tapped.moving_average)
    fail("moving averages depend on the order of samples, so an engine cannot share them out; run without the engine");
  const WorkerPool workers = workers_for(tapped, context);
  const auto width = static_cast<std::size_t>(workers.width());
  const std::size_t most_bytes = std::min(most_shard_bytes, most_bytes_in_flight / (2 * width));
  std::vector<Sighting> merged = blank_sightings(tapped);
  std::vector<std::mutex> mutexes(merged.size());
  std::size_t position = 0;
  bool has_ended = false;
  const auto next_shard = [&]() -> std::optional<Task> {
    // Shards of a stream of unknown length grow as it goes on.
    const std::size_t most_batches =
        std::clamp(std::max(batches.size, position) / (2 * width), std::size_t{1}, most_shard_batches);
    Packer packer;
    nlohmann::json shard = nlohmann::json::array();
    for (std::size_t bytes = 0; !has_ended && shard.size() < most_batches && bytes < most_bytes; ++position) {
      const std::optional<Batch> batch = batches.next();
      has_ended = !batch;
      if (!batch) break;
      nlohmann::json inputs = nlohmann::json::object();
      for (const auto& [name, tensor] : batch->inputs) {
        inputs[name] = packer.add(tensor);
        bytes += tensor.bytes().size();
      }
      shard.push_back(
          {{"inputs", inputs}, {"source", batch->source}, {"position", position}, {"fold", fold_of(position)}});
    }
    if (shard.empty()) return std::nullopt;
    const auto run = [&, task = packer.seal(shard)] {
      const Unpacker answer = workers.run(task);
      for (std::size_t tap = 0; tap < merged.size(); ++tap) {
        const Sighting sighting = sighting_in(answer.header().at(tap), answer);
        const std::scoped_lock lock(mutexes[tap]);
        merged[tap].merge(sighting);
      }
    };
    return Task{run, shard.size()};
  };
  run_tasks(next_shard, batches.size, workers.width(), "calibrating", context.monitor());
  return merged;
}

Service serve_shards(const Unpacker& setup, const Context& context) {
  const auto collector = std::make_shared<Collector>(tapped_model_in(setup), context);
  return [collector](std::span<const Parcel>, const Parcel& task) {
    const Unpacker shard(task);
    collector->start_again();
    for (const nlohmann::json& entry : shard.header()) {
      Batch batch{.source = entry.at("source")};
      for (const auto& [name, tensor] : entry.at("inputs").items()) batch.inputs[name] = shard.tensor(tensor);
      within(batch.source, [&] { collector->observe(batch, entry.at("position"), entry.at("fold")); });
    }
    return pack_sightings(collector->take());
  };
}

}  // namespace bitwright
