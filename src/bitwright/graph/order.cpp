#include "bitwright/graph/order.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>

#include "bitwright/core/error.h"

namespace bitwright {

void sort_topologically(Model& model, GraphId graph) {
  const std::vector<NodeId> nodes = model.nodes_of(graph);
  std::unordered_map<NodeId, std::size_t> position;
  for (std::size_t i = 0; i < nodes.size(); ++i) position[nodes[i]] = i;

  std::vector<std::vector<std::size_t>> producers(nodes.size());
  std::vector<std::vector<std::size_t>> consumers(nodes.size());
  std::vector<std::size_t> waiting_for(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId value : model.dependencies(nodes[i])) {
      if (const auto producer = position.find(model[value].producer); producer != position.end()) {
        producers[i].push_back(producer->second);
        consumers[producer->second].push_back(i);
      }
    }
    waiting_for[i] = producers[i].size();
    if (waiting_for[i] == 0) ready.push(i);
  }

  std::vector<NodeId> order;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    order.push_back(nodes[next]);
    for (const std::size_t consumer : consumers[next]) {
      if (--waiting_for[consumer] == 0) ready.push(consumer);
    }
  }
  if (order.size() == nodes.size()) return model.reorder(graph, order);

  // Walking back through nodes that still wait must come round to one of them.
  const auto waits = [&](std::size_t i) { return waiting_for[i] > 0; };
  std::size_t stuck = 0;
  while (!waits(stuck)) ++stuck;
  for (std::vector<bool> seen(nodes.size()); !seen[stuck]; stuck = *std::ranges::find_if(producers[stuck], waits)) {
    seen[stuck] = true;
  }
  fail("node '{}' depends on its own output; export the model again", model.label(nodes[stuck]));
}

}  // namespace bitwright
