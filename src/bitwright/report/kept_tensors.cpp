#include <fmt/format.h>

#include "bitwright/report/numeric.h"

namespace bitwright {
namespace {

void add_runs(std::map<std::string, Tensor>& tensors, const std::string& key, const std::vector<Tensor>& runs) {
  for (std::size_t run = 0; run < runs.size(); ++run) tensors[fmt::format("{}/{}", key, run)] = runs[run];
}

}  // namespace

std::map<std::string, Tensor> kept_tensors(const CompareResult& result) {
  std::map<std::string, Tensor> tensors;
  for (std::size_t layer = 0; layer < result.layers.size(); ++layer) {
    for (const Track& track : result.layers[layer].tracks) {
      const std::string key =
          fmt::format("{}/{}.{}.{}", layer, to_string(track.kind), track.index_of_arg, track.index_within_arg);
      add_runs(tensors, key + "/a", track.a);
      add_runs(tensors, key + "/b", track.b);
    }
  }
  return tensors;
}

std::map<std::string, Tensor> kept_tensors(const ShadowResult& result) {
  std::map<std::string, Tensor> tensors;
  for (std::size_t layer = 0; layer < result.layers.size(); ++layer) {
    add_runs(tensors, fmt::format("{}/0", layer), result.layers[layer].float_outputs);
    std::size_t number = 0;
    for (const auto& candidate : result.layers[layer].candidates) {
      ++number;
      if (candidate) add_runs(tensors, fmt::format("{}/{}", layer, number), candidate->outputs);
    }
  }
  return tensors;
}

}  // namespace bitwright
