/// The noise that each rounding gives the outputs. Such noises add up, so they predict the noise of any mix.
#pragma once

#include <vector>

#include "bitwright/measure/output_noise.h"
#include "bitwright/search/space.h"

namespace bitwright {

struct Noises {
  /// A tensor is rounded to 8 bits, and gives this noise, if any of these sites is narrow.
  struct Shared {
    std::vector<std::size_t> sites;
    double noise = 0;
  };

  /// Each option of each site has the noise of its weights, and of whatever else only that site rounds.
  std::vector<std::vector<double>> own;
  std::vector<Shared> shared;
};

/// `reference` is the mix that `assignment` gives, planned and perhaps refined. Only its narrow sites are measured as
/// such.
Noises measure_noises(const Space& space, const Assignment& assignment, const Candidate& reference,
                      const NoiseOptions& options, const MacCounts& macs, const Job& job);

/// Returns true if a site may round its activations to 8 bits in several ways. The reference must then be unrefined.
bool has_rival_ranges(const Space& space);

}  // namespace bitwright
