/// The minimum cut of a directed graph. Private to this folder.
#pragma once

#include <cstddef>
#include <vector>

namespace bitwright {

class MinCut {
 public:
  static constexpr std::size_t source = 0;
  static constexpr std::size_t sink = 1;

  std::size_t add_vertex();
  /// It costs `capacity`, which may be infinite, if `from` is on the source's side and `to` is not.
  void add_edge(std::size_t from, std::size_t to, double capacity);
  /// Says which vertices are on the source's side. Of equal cuts, it takes the one with the fewest there.
  std::vector<bool> solve() &&;

 private:
  struct Edge {
    std::size_t to;
    double room;
  };

  bool find_levels();
  double push(std::size_t vertex, double most);

  /// Each is followed by its reverse.
  std::vector<Edge> edges_;
  std::vector<std::vector<std::size_t>> leaving_{2};
  std::vector<int> levels_;
  std::vector<std::size_t> exhausted_;
};

}  // namespace bitwright
