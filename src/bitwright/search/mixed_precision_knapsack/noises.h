/// What each rounding adds to the noise of the outputs. Such noises add up, so these foretell that of any mix.
#pragma once

#include <vector>

#include "bitwright/measure/cost_model.h"
#include "bitwright/search/space.h"

namespace bitwright {

struct Noises {
  /// Of a tensor that is rounded to 8 bits if any of these sites is narrow.
  struct Shared {
    std::vector<std::size_t> sites;
    double noise = 0;
  };

  /// For each site and option: of its weights, and of what else only it rounds.
  std::vector<std::vector<double>> own;
  std::vector<Shared> shared;
};

struct Probing {
  /// What each output's noise over its signal counts. If all are 0, the share of rows that change class does.
  std::vector<double> weights;
  /// In multiplications.
  double budget = 0;
};

/// `reference` is the mix that `assignment` gives, planned and perhaps refined. Only its narrow sites are measured as
/// such. Successive halving spends the budget on the roundings that matter, so time grows as the model does.
Noises measure_noises(const Space& space, const Assignment& assignment, const Candidate& reference,
                      const Probing& probing, const MacCounts& work, const Job& job);

/// Whether a site may round its activations to 8 bits in several ways. Only an unrefined mix can then be the reference.
bool has_rival_ranges(const Space& space);

}  // namespace bitwright
