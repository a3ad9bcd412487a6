#include "bitwright/observe/tapping.h"

#include <ranges>
#include <unordered_map>

#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

std::vector<std::size_t> rearranged_into(const Model& model, ValueId id,
                                         const std::unordered_map<ValueId, std::size_t>& earlier) {
  if (model[id].producer == NodeId::none) return {};
  const Node& node = model[model[id].producer];
  if (!has(node, Trait::reshapes) && !node.is("Transpose") && !node.is("Concat")) return {};
  std::vector<std::size_t> sources;
  for (const int slot : data_slots(node)) {
    const ValueId input = node.input(slot);
    if (!earlier.contains(input) || model[input].scope != model[id].scope) return {};
    sources.push_back(earlier.at(input));
  }
  return sources;
}

/// The runtime keeps images in a layout of its own from one convolution to the next, unless a tap lies between them.
bool is_tapped_aside(const Value& value) {
  return value.scope == GraphId::main && value.output_count == 0 && value.type.dims && value.type.dims->size() == 4;
}

}  // namespace

Tapping::Tapping(const Model& model) : values_(values_to_calibrate(model)) {
  std::unordered_map<ValueId, std::size_t> positions;
  for (const ObservedValue& value : values_) {
    sources_.push_back(rearranged_into(model, value.value, positions));
    positions.emplace(value.value, positions.size());
  }
}

TappedModel Tapping::apply(Model model, std::size_t folds, const CollectOptions& options) const {
  TappedModel tapped{.folds = folds, .moving_average = options.moving_average};
  std::vector<std::pair<ValueId, std::size_t>> aside;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (is_copy(i)) continue;
    const std::size_t tap = tapped.taps.size();
    tapped.taps.push_back({values_[i].channel_axis, options.histograms && sources_[i].empty()});
    if (is_tapped_aside(model[values_[i].value])) {
      aside.emplace_back(values_[i].value, tap);
    } else {
      insert_observers(model, {&values_[i], 1}, [&](std::size_t) { return tap_node(tap); });
    }
  }
  // The runtime begins with what the last unread node needs, so in this order each tap runs as soon as it can. A node
  // that the runtime makes would come later still, and run the whole model first: no output may stay unread.
  for (const Port& port : model.outputs()) {
    if (aside.empty() || !is_float(model[port.value].type.elem) || is_observer(model, model[port.value].producer))
      continue;
    aside.emplace_back(port.value, tapped.taps.size());
    tapped.taps.emplace_back();
  }
  for (const auto& [id, number] : std::views::reverse(aside))
    model.append(GraphId::main, tap_of(model, id, number, GraphId::main));
  tapped.model = Loadable::of(model);
  return tapped;
}

std::vector<Sighting> Tapping::spread(std::vector<Sighting> by_tap) const {
  std::vector<Sighting> by_value;
  for (std::size_t i = 0, tap = 0; i < values_.size(); ++i) {
    Sighting own = is_copy(i) ? by_value[sources_[i][0]] : std::move(by_tap.at(tap++));
    for (std::size_t fold = 0; fold < own.folds.size(); ++fold) {
      TensorStatistics& statistics = own.folds[fold];
      if (is_copy(i)) {
        statistics.channels.clear();
        continue;
      }
      for (const std::size_t source : sources_[i]) {
        const std::optional<Histogram>& part = by_value[source].folds[fold].histogram;
        if (part) (statistics.histogram ? *statistics.histogram : statistics.histogram.emplace()).merge(*part);
      }
    }
    by_value.push_back(std::move(own));
  }
  return by_value;
}

}  // namespace bitwright
