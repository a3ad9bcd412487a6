/// The peak of live activations under any mix, which is most of a microcontroller's arena.
#pragma once

#include "bitwright/measure/cost_model.h"
#include "bitwright/search/space.h"

namespace bitwright {

class LiveTensors {
 public:
  LiveTensors(const Space& space, const MacCounts& macs);

  double peak_bytes(const Assignment& assignment) const;
  /// Returns the elements that the site reads and writes, weighted by how near the peak they are live.
  double pressure_of(std::size_t site) const { return pressures_.at(site); }

 private:
  struct Life {
    double elements;
    /// This site decides the width.
    std::size_t site;
    std::size_t first_step;
    std::size_t last_step;
    /// Each of these sites reads it at that step, and needs a copy if its width differs.
    std::vector<std::pair<std::size_t, std::size_t>> readers;
  };

  std::vector<double> live_bytes(const std::function<int(std::size_t site)>& bits_of) const;

  const Space* space_;
  std::vector<Life> lives_;
  std::size_t steps_ = 1;
  std::vector<double> pressures_;
};

}  // namespace bitwright
