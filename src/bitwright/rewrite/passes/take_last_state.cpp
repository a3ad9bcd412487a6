#include <algorithm>
#include <ranges>

#include "bitwright/onnx/kept_state.h"
#include "bitwright/rewrite/passes.h"
#include "bitwright/rewrite/pattern.h"

namespace bitwright {
namespace {

constexpr std::size_t most_layout_steps = 8;

/// The axis along which the node takes one position, if it is the last, and the output that holds it.
struct LastStep {
  std::int64_t axis;
  ValueId result;
};

std::optional<LastStep> last_step_of(const Model& model, const Node& node) {
  const auto cuts = cuts_of(model, node);
  const int rank = rank_of(model, node.input(0)).value_or(0);
  std::int64_t axis = cuts && cuts->size() == 1 ? cuts->front().axis : node.get_int("axis");
  if (axis < 0) axis += rank;
  const auto extent = extent_of(model, node.input(0), axis);
  const auto is_last = [&](std::int64_t index) { return index == -1 || index + 1 == extent; };
  bool takes_last = false;
  if (node.is("Split")) {
    const auto is_unread = [&](ValueId output) { return output == ValueId::none || !model[output].used(); };
    takes_last = node.outputs.back() != ValueId::none && extent_of(model, node.outputs.back(), axis) == 1 &&
                 std::ranges::all_of(node.outputs | std::views::take(node.outputs.size() - 1), is_unread);
  } else if (node.is("Gather")) {
    const auto index = integers_of(model, node.input(1));
    takes_last = index && index->size() == 1 && is_last(index->front());
  } else if (cuts && cuts->size() == 1) {
    const Cut& cut = cuts->front();
    takes_last = is_last(cut.start) && positions_of(cut, extent.value_or(1 << 30)).count == 1;
  }
  return takes_last && axis >= 0 && axis < rank ? std::optional(LastStep{axis, node.outputs.back()}) : std::nullopt;
}

/// For each axis of the node's output, the axis of its input that it is; -1 for one of extent 1.
std::optional<Ints> axis_sources(const Model& model, const Node& node) {
  if (!has(node, Trait::reshapes)) return permutation_of(model, node);
  const auto& before = model[node.input(0)].type.dims;
  const auto& after = model[node.output()].type.dims;
  if (!before || !after) return std::nullopt;
  Ints sources;
  std::int64_t next = 0;
  for (const Dim& dim : *after) {
    while (next < std::ssize(*before) && (*before)[next].size == 1) ++next;
    if (dim.size != 1 && (next == std::ssize(*before) || (*before)[next] != dim)) return std::nullopt;
    sources.push_back(dim.size == 1 ? -1 : next++);
  }
  return sources;
}

std::optional<Decline> obstacle(const Model& model, const Node& cell, std::int64_t time_axis) {
  if (keeps_state(model, cell)) return Decline{"it came from a TFLite file, whose kernel gives every step"};
  if (cell.get<std::string>("direction", "forward") != "forward")
    return Decline{"the last state of a reverse layer is that of time step 0"};
  const auto lengths = integers_of(model, cell.input(4));
  const auto is_full = [&](std::int64_t length) { return length == extent_of(model, cell.input(0), time_axis); };
  if (cell.input(4) != ValueId::none && !(lengths && std::ranges::all_of(*lengths, is_full)))
    return Decline{"some sequences may end early"};
  return std::nullopt;
}

Rewrite use_last_state(const Model& model, NodeId cell, ValueId result, const std::vector<NodeId>& members) {
  ValueType state = model[model[cell].output()].type;
  if (state.dims) state.dims->erase(state.dims->begin() + model[cell].get_int("layout"));
  const auto shape = reshape_target(state, model[result].type);
  if (!shape) return Decline{"too many of its dimensions are symbolic for a Reshape"};
  Change change(model);
  Node successor{model[cell].op, model[cell].inputs, model[cell].outputs, model[cell].attributes};
  successor.outputs.resize(std::max<std::size_t>(successor.outputs.size(), 2), ValueId::none);
  ValueId last = successor.outputs[1];
  if (last == ValueId::none) {
    if (successor.outputs.size() > 2 && successor.outputs[2] != ValueId::none)
      return Decline{"the layer gives its cell state, and not its last state"};
    last = change.add_value("last_state");
    successor.outputs = {ValueId::none, last};
    change.add_node(std::move(successor), cell);
  }
  replace_by_reshape(change, model, result, last, *shape, members[0]);
  for (const NodeId member : members | std::views::drop(1)) change.absorb(member);
  return change;
}

Rewrite match_take_last_state(const Rewriter& rewriter, NodeId id) {
  const Model& model = rewriter.model();
  const auto step = last_step_of(model, model[id]);
  if (!step) return no_match;
  std::vector members{id};
  ValueId value = model[id].input(0);
  // Each axis of the selector's input, as an axis of `value`.
  Ints axes;
  for (int axis = 0; axis < rank_of(model, value); ++axis)
    axes.push_back(extent_of(model, value, axis) == 1 ? -1 : axis);
  while (model[value].producer != NodeId::none && members.size() < most_layout_steps) {
    const auto sources = axis_sources(model, model[model[value].producer]);
    if (!sources) break;
    for (std::int64_t& axis : axes) axis = axis < 0 ? axis : (*sources)[axis];
    members.push_back(model[value].producer);
    value = model[members.back()].input(0);
  }
  const NodeId cell = model[value].producer;
  if (cell == NodeId::none || !has(model[cell], Trait::recurrent) || model[cell].output() != value ||
      rank_of(model, value) != 4)
    return no_match;
  const std::int64_t time_axis = model[cell].get_int("layout");
  if (axes[step->axis] != time_axis) return no_match;
  if (auto reason = obstacle(model, model[cell], time_axis)) return *std::move(reason);
  if (!std::ranges::all_of(members, [&](NodeId member) { return is_interior(model, model[member].input(0)); }))
    return Decline{has_other_readers};
  std::erase_if(axes, [&](std::int64_t axis) { return axis < 0 || axis == time_axis; });
  if (!std::ranges::is_sorted(axes)) return Decline{"its batch and its features have changed places"};
  return use_last_state(model, cell, step->result, members);
}

}  // namespace

Pass take_last_state() {
  return {"take-last-state", "Uses a recurrent layer's last state where only the last step of its sequence is read",
          at_each({"Slice", "Gather", "Split"}, match_take_last_state)};
}

}  // namespace bitwright
