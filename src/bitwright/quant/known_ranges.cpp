#include <algorithm>
#include <ranges>

#include "bitwright/graph/operators.h"
#include "bitwright/observe/observers.h"
#include "bitwright/quant/draft.h"

namespace bitwright {
namespace {

void look_up_statistics(Draft& draft) {
  if (draft.statistics) draft.statistics->require_of(draft.model);
  for (const ObservedValue& value : values_to_calibrate(draft.model)) {
    if (value.channel_axis) draft.channel_axes[value.value] = *value.channel_axis;
    if (!draft.statistics || !draft.statistics->tensors.contains(value.key)) {
      draft.unlisted.insert(value.value);
    } else if (const TensorStatistics& found = draft.statistics->tensors.at(value.key); found.whole.range) {
      draft.observed[value.value] = &found;
    }
  }
}

void assume_range(Draft& draft, ValueId id, const Encoding& encoding) {
  Range range = encoding.range();
  const NodeId producer = draft.model[id].producer;
  // A symmetric encoding has codes that a clamp's output never takes.
  if (const auto bounds = producer == NodeId::none ? std::nullopt : clamp_bounds(draft.model, draft.model[producer]))
    range = {std::max(range.min, bounds->low), std::min(range.max, bounds->high)};
  TensorStatistics& assumed = draft.assumed.emplace_back();
  assumed.whole.range = range;
  if (draft.observed.contains(id)) assumed.channels = draft.observed.at(id)->channels;
  draft.observed[id] = &assumed;
  draft.given[&assumed] = &encoding;
}

void borrow(Draft& draft, ValueId id, ValueId from) {
  if (id == ValueId::none || draft.observed.contains(id) || !draft.observed.contains(from)) return;
  draft.observed[id] = draft.observed.at(from);
  draft.channel_axes.erase(id);
}

}  // namespace

void look_up_ranges(Draft& draft) {
  const Model& model = draft.model;
  look_up_statistics(draft);
  if (const KnownEncodings* known = draft.options.known) {
    for (const auto& [id, encoding] : known->activations) assume_range(draft, id, encoding);
  }
  for (const NodeId id : draft.order | std::views::reverse) {
    const Node& node = model[id];
    if (has(node, Trait::reshapes) || node.is("Transpose") || node.is("Identity"))
      borrow(draft, node.input(0), node.output());
  }
  for (const NodeId id : draft.order) {
    const Node& node = model[id];
    if (const NodeId clamp = following_clamp(model, id); clamp != NodeId::none) {
      // Only the range before the clamp may be known, and that one covers what comes after.
      const Encoding* given = draft.given_encoding(node.output());
      if (given && !draft.observed.contains(model[clamp].output())) assume_range(draft, model[clamp].output(), *given);
      draft.observed.erase(node.output());
      borrow(draft, node.output(), model[clamp].output());
    }
    if (!has(node, Trait::moves_values) || data_slots(node).size() != 1) continue;
    for (const ValueId output : node.outputs) borrow(draft, output, node.input(0));
  }
}

}  // namespace bitwright
