#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

/// The beginnings and then the ends, for all axes.
std::optional<Ints> all_pads(const Model& model, const Node& pad, std::int64_t rank) {
  auto pads = integer_parameter(model, pad, "pads", 1);
  const auto axes = integer_parameter(model, pad, "axes", 3);
  if (!pads || !axes || std::ssize(*pads) != 2 * (axes->empty() ? rank : std::ssize(*axes))) return std::nullopt;
  if (axes->empty()) return pads;
  Ints all(2 * rank);
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const std::int64_t axis = (*axes)[i] < 0 ? (*axes)[i] + rank : (*axes)[i];
    if (axis < 0 || axis >= rank) return std::nullopt;
    all[axis] = (*pads)[i];
    all[axis + rank] = (*pads)[i + axes->size()];
  }
  return all;
}

Rewrite match_fold_pad(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const Node& node = model[id];
  const NodeId first = made_by(model, node.input(0), "Pad");
  const std::int64_t rank = rank_of(model, node.input(1)).value_or(0);
  const auto outer = first == NodeId::none || rank < 3 ? std::nullopt : all_pads(model, model[first], rank);
  if (!outer) return no_match;
  const Node& pad = model[first];
  if (pad.get<std::string>("mode", "constant") != "constant" || fill_of(model, pad) != 0)
    return Decline{"its Pad does not fill with zeros"};
  if (!is_interior(model, pad.output())) return Decline{has_other_readers};
  if (node.get("auto_pad", std::string()).starts_with("SAME")) return Decline{"it works out its own padding"};
  Ints pads = node.get("pads", Ints{});
  pads.resize(2 * (rank - 2));
  auto own = pads.begin();
  for (std::int64_t i = 0; i < 2 * rank; ++i) {
    const bool spatial = i % rank >= 2;
    if (spatial ? (*outer)[i] < 0 : (*outer)[i] != 0)
      return Decline{"its Pad crops, or pads the batch or the channels"};
    if (spatial) *own++ += (*outer)[i];
  }
  Attributes attributes = node.attributes;
  attributes.erase("auto_pad");
  attributes["pads"] = pads;
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = pad.input(0);
  Change change(model);
  change.replace(node.output(), change.add("Conv", inputs, attributes, id));
  change.absorb(first);
  return change;
}

}  // namespace

Pass fold_pad() {
  return {"fold-pad", "Folds a Pad with zeros into the Conv after it", at_each({"Conv"}, match_fold_pad)};
}

}  // namespace bitwright
