#include "bitwright/measure/tasks.h"

#include <fmt/format.h>

#include <algorithm>

namespace bitwright {
namespace {

/// Rewrites keep the names of nodes, but another tool may not.
ValueId value_for(const Model& model, const StandIn& stand_in) {
  std::vector<NodeId> alike = model.nodes_of(GraphId::main);
  std::erase_if(alike, [&](NodeId id) { return model[id].op != stand_in.op; });
  const auto named = std::ranges::find(alike, stand_in.node, [&](NodeId id) { return model.label(id); });
  if (named != alike.end()) return model[*named].input(stand_in.slot);
  return alike.size() == 1 && stand_in.op == "NonMaxSuppression" ? model[alike[0]].input(stand_in.slot) : ValueId::none;
}

}  // namespace

Tasks Tasks::plain(const Model& model) {
  Tasks tasks;
  for (const Port& port : model.outputs()) {
    tasks.outputs.push_back({.output = port.name,
                             .holds_classes = !is_float(port.type.elem),
                             .compares_values = is_float(port.type.elem),
                             .is_first = tasks.outputs.empty()});
  }
  return tasks;
}

bool Tasks::compares_values() const { return std::ranges::any_of(outputs, &OutputTask::compares_values); }

std::string Tasks::key() const {
  std::string text;
  for (std::size_t position = 0; const OutputTask& task : outputs) {
    const bool is_plain = (task.kind == TaskKind::signal || (task.kind == TaskKind::classes && task.axis == -1)) &&
                          !task.is_thresholded && task.masked_below == 0 && !task.is_ranked && !task.stand_in;
    if (!is_plain) text += fmt::format("{} is {}, ", position, to_string(task.kind));
    ++position;
  }
  return text;
}

std::vector<std::optional<std::size_t>> add_stand_ins(Model& model, const Tasks& tasks) {
  std::vector<std::optional<std::size_t>> positions;
  for (const OutputTask& task : tasks.outputs) {
    const ValueId id = task.stand_in ? value_for(model, *task.stand_in) : ValueId::none;
    if (id == ValueId::none) {
      positions.push_back(task.stand_in ? std::nullopt : std::optional(positions.size()));
      continue;
    }
    positions.emplace_back(model.outputs().size());
    // The output is a copy, so that the tensor itself keeps its name.
    const std::string name = fmt::format("bitwright.stand_in.{}", positions.size());
    const ValueId copy = model.add_value(GraphId::main, name, {model[id].type.elem});
    model.append(GraphId::main, {"Identity", {id}, {copy}});
    model.add_output(GraphId::main, {name, copy, {model[id].type.elem}});
  }
  return positions;
}

}  // namespace bitwright
