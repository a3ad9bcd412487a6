#include "bitwright/search/mixed_precision_knapsack/live_tensors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/observe/observers.h"

namespace bitwright {

LiveTensors::LiveTensors(const Space& space, const MacCounts& macs) : space_(&space), pressures_(space.sites().size()) {
  const Model& model = space.model();
  std::map<NodeId, std::size_t> step_of{{NodeId::none, 0}};
  std::set<NodeId> fused;
  for (const NodeId id : model.nodes()) {
    step_of.try_emplace(id, steps_++);
    if (const NodeId clamp = following_clamp(model, id); clamp != NodeId::none && fused.insert(id).second)
      step_of[clamp] = step_of[id];
  }
  for (const auto& [id, elements] : macs.elements) {
    const Value& value = model[id];
    if (value.constant || fused.contains(value.producer)) continue;
    Life life{elements, 0, step_of.at(value.producer), value.output_count > 0 ? steps_ - 1 : 0};
    for (const Use use : value.uses) {
      life.last_step = std::max(life.last_step, step_of.at(use.node));
      if (const auto reader = space.site_of(use.node)) life.readers.emplace_back(*reader, step_of.at(use.node));
    }
    const auto writer = space.site_of(value.producer);
    if ((!writer && life.readers.empty()) || life.last_step < life.first_step) continue;
    life.site = writer ? *writer : life.readers[0].first;
    lives_.push_back(std::move(life));
  }
  const std::vector<double> live = live_bytes([](std::size_t) { return 8; });
  const double peak = std::max(std::ranges::max(live), 1.0);
  for (const Life& life : lives_) {
    const auto during = std::span(live).subspan(life.first_step, life.last_step - life.first_step + 1);
    const double pressure = life.elements * std::pow(std::ranges::max(during) / peak, 4);
    pressures_[life.site] += pressure;
    for (const auto& [reader, step] : life.readers) pressures_[reader] += pressure;
  }
}

std::vector<double> LiveTensors::live_bytes(const std::function<int(std::size_t)>& bits_of) const {
  std::vector<double> live(steps_ + 1);
  const auto add = [&](double bytes, std::size_t first, std::size_t last) {
    live[first] += bytes;
    live[last + 1] -= bytes;
  };
  for (const Life& life : lives_) {
    add(life.elements * bits_of(life.site) / 8, life.first_step, life.last_step);
    for (const auto& [reader, step] : life.readers) {
      if (bits_of(reader) != bits_of(life.site)) add(life.elements * bits_of(reader) / 8, step, step);
    }
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

double LiveTensors::peak_bytes(const Assignment& assignment) const {
  return std::ranges::max(live_bytes([&](std::size_t site) {
    const Precision precision = space_->option(assignment, site).precision();
    return is_static(precision) ? info(precision).activations.bits : 32;
  }));
}

}  // namespace bitwright
