#include "bitwright/search/min_cut.h"

#include <algorithm>
#include <limits>

namespace bitwright {

std::size_t MinCut::add_vertex() {
  leaving_.emplace_back();
  return leaving_.size() - 1;
}

void MinCut::add_edge(std::size_t from, std::size_t to, double capacity) {
  leaving_[from].push_back(edges_.size());
  edges_.push_back({to, capacity});
  leaving_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

bool MinCut::find_levels() {
  levels_.assign(leaving_.size(), -1);
  levels_[source] = 0;
  std::vector<std::size_t> reached{source};
  for (std::size_t next = 0; next < reached.size(); ++next) {
    for (const std::size_t index : leaving_[reached[next]]) {
      const Edge& edge = edges_[index];
      if (edge.room <= 0 || levels_[edge.to] >= 0) continue;
      levels_[edge.to] = levels_[reached[next]] + 1;
      reached.push_back(edge.to);
    }
  }
  return levels_[sink] >= 0;
}

double MinCut::push(std::size_t vertex, double most) {
  if (vertex == sink) return most;
  for (std::size_t& position = exhausted_[vertex]; position < leaving_[vertex].size(); ++position) {
    const std::size_t index = leaving_[vertex][position];
    Edge& edge = edges_[index];
    if (edge.room <= 0 || levels_[edge.to] != levels_[vertex] + 1) continue;
    const double flow = push(edge.to, std::min(most, edge.room));
    if (flow <= 0) continue;
    edge.room -= flow;
    edges_[index ^ 1U].room += flow;
    return flow;
  }
  return 0;
}

/// This is Dinic's algorithm.
std::vector<bool> MinCut::solve() && {
  while (find_levels()) {
    exhausted_.assign(leaving_.size(), 0);
    while (push(source, std::numeric_limits<double>::infinity()) > 0) continue;
  }
  return transformed(levels_, [](int level) { return level >= 0; });
}

}  // namespace bitwright
