#include "bitwright/observe/shards.h"

#include <algorithm>

namespace bitwright {
namespace {

/// A lost shard costs little, and an answer, whose size is fixed, still stands for much work.
constexpr std::size_t most_shard_batches = 64;
constexpr std::size_t most_shard_bytes = std::size_t{64} << 20;
/// Of all the shards that the job holds at one time.
constexpr std::size_t most_bytes_in_flight = std::size_t{2} << 30;

Crew crew_for(const TappedModel& tapped, const Context& context) {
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

/// Each fold travels as a statistics file whose tensors are named by their taps.
Parcel pack_sightings(std::vector<Sighting> sightings, std::size_t folds) {
  Packer packer;
  nlohmann::json header{{"folds", nlohmann::json::array()}, {"non_finite", nlohmann::json::array()}};
  for (std::size_t fold = 0; fold < folds; ++fold) {
    Statistics statistics;
    for (std::size_t tap = 0; tap < sightings.size(); ++tap)
      statistics.tensors[std::to_string(tap)] = std::move(sightings[tap].folds[fold]);
    header["folds"].push_back(packer.add(Bytes::adopt(serialize(statistics))));
  }
  for (const Sighting& sighting : sightings) header["non_finite"].push_back(sighting.first_non_finite);
  return packer.seal(header);
}

std::vector<Sighting> sightings_in(const Unpacker& answer) {
  std::vector<Sighting> sightings;
  for (const nlohmann::json& first : answer["non_finite"])
    sightings.push_back({.first_non_finite = {first.at(0), first.at(1)}});
  for (const nlohmann::json& fold : answer["folds"]) {
    Statistics statistics = parse_statistics(answer.bytes(fold).view);
    for (std::size_t tap = 0; tap < sightings.size(); ++tap)
      sightings[tap].folds.push_back(std::move(statistics.tensors.at(std::to_string(tap))));
  }
  return sightings;
}

}  // namespace

std::vector<Sighting> collect_shards(const TappedModel& tapped, const BatchStream& batches,
                                     const std::function<std::size_t(std::size_t)>& fold_of, const Context& context) {
  if (tapped.moving_average)
    fail("moving averages depend on the order of samples, so an engine cannot share them out; run without the engine");
  const Crew crew = crew_for(tapped, context);
  const auto width = static_cast<std::size_t>(crew.width());
  const std::size_t most_bytes = std::min(most_shard_bytes, most_bytes_in_flight / (2 * width));
  std::vector<Sighting> merged = blank_sightings(tapped);
  std::mutex mutex;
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
      const std::vector<Sighting> sightings = sightings_in(crew.run(task));
      const std::scoped_lock lock(mutex);
      for (std::size_t tap = 0; tap < merged.size(); ++tap) merged[tap].merge(sightings.at(tap));
    };
    return Task{run, shard.size()};
  };
  run_tasks(next_shard, batches.size, crew.width(), "calibrating", context.monitor());
  return merged;
}

Service serve_shards(const Unpacker& setup, const Context& context) {
  const auto collector = std::make_shared<Collector>(tapped_model_in(setup), context);
  return [collector, folds = setup["folds"].get<std::size_t>()](std::span<const Parcel>, const Parcel& task) {
    const Unpacker shard(task);
    collector->start_again();
    for (const nlohmann::json& entry : shard.header()) {
      Batch batch{.source = entry.at("source")};
      for (const auto& [name, tensor] : entry.at("inputs").items()) batch.inputs[name] = shard.tensor(tensor);
      within(batch.source, [&] { collector->observe(batch, entry.at("position"), entry.at("fold")); });
    }
    return pack_sightings(collector->take(), folds);
  };
}

}  // namespace bitwright
