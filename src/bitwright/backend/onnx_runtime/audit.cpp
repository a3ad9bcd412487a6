#include "bitwright/backend/onnx_runtime/audit.h"

#include <algorithm>
#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/graph/names.h"
#include "bitwright/onnx/load.h"

namespace bitwright {
namespace {

std::string describe(const NodeOutline& node) {
  return node.name.empty() ? node.op : fmt::format("{} '{}'", node.op, node.name);
}

std::vector<SurvivingPair> pairs_in(const std::vector<NodeOutline>& nodes) {
  std::unordered_map<std::string, const NodeOutline*> producers;
  std::unordered_map<std::string, std::vector<const NodeOutline*>> readers;
  for (const NodeOutline& node : nodes) {
    for (const std::string& output : node.outputs) producers[output] = &node;
    for (const std::string& input : node.inputs) readers[input].push_back(&node);
  }
  std::vector<SurvivingPair> pairs;
  for (const NodeOutline& node : nodes) {
    if (node.op != "QuantizeLinear") continue;
    const std::string& source = node.inputs.at(0);
    SurvivingPair pair{source.ends_with("_exact") ? source.substr(0, source.rfind('_')) : source,
                       producers.contains(source) ? describe(*producers[source]) : ""};
    bool survives = false;
    for (const NodeOutline* reader : readers[node.outputs.at(0)]) {
      if (reader->op != "DequantizeLinear") continue;
      survives = true;
      for (const NodeOutline* consumer : readers[reader->outputs.at(0)]) pair.consumers.push_back(describe(*consumer));
    }
    if (survives) pairs.push_back(std::move(pair));
  }
  return pairs;
}

}  // namespace

std::optional<Audit> audit_optimized_graph(const Lowered& lowered, const Context& context) {
  const Model& model = lowered.model;
  if (context.runtime.options().simulates || !context.runtime.on_cpu()) return std::nullopt;
  Audit found;
  if (lowered.fused_away.empty() &&
      std::ranges::none_of(model.nodes(), [&](NodeId id) { return model[id].op == "QuantizeLinear"; }))
    return found;
  const TemporaryFolder folder;
  const Path optimized = folder.path() / "optimized.onnx";
  std::vector<NodeOutline> nodes;
  try {
    context.open(model, {.as_saved = true, .optimized_model = optimized});
    nodes = load_outline(optimized);
  } catch (const Error& error) {
    // This throws if the model is at fault.
    context.open(model, {.as_saved = true});
    refuse_full_temporary_folder(fmt::format("the runtime's optimized graph ({})", error.what()));
  }
  std::set<std::string> computed;
  for (const NodeOutline& node : nodes) computed.insert(node.outputs.begin(), node.outputs.end());
  const ValueNames names = unique_value_names(model);
  for (const auto& [kernel, value] : lowered.fused_away) {
    if (names.of.contains(value) && computed.contains(names.of.at(value))) found.unfused.insert(kernel);
  }
  found.surviving_pairs = pairs_in(nodes);
  return found;
}

}  // namespace bitwright
