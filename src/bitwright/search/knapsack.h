/// Choosing one option for each site, for the least cost within a budget of loss.
#pragma once

#include <cstddef>
#include <vector>

namespace bitwright {

/// It holds the position of each site's option.
using Assignment = std::vector<std::size_t>;

struct Price {
  double cost = 0;
  double loss = 0;
};

/// Prices add up over the sites, and over couplings between the narrow and the wide ones: those are what converting a
/// tensor costs, and what rounding it loses.
struct Knapsack {
  struct Option {
    Price price;
    bool is_narrow = false;
  };

  /// Its price, which is not negative, is due if any of `narrow` is narrow and any of `wide` is not, or there is none.
  struct Coupling {
    std::vector<std::size_t> narrow;
    std::vector<std::size_t> wide;
    Price price;
  };

  /// Each has an option or more.
  std::vector<std::vector<Option>> sites;
  std::vector<Coupling> couplings;

  bool is_due(const Coupling& coupling, const Assignment& assignment) const;
  Price price_of(const Assignment& assignment) const;
  /// The exact minimum of the weighted sum of cost and loss.
  Assignment minimum(const Price& weights) const;
  /// It is exact for some thousands of assignments, and close beyond. If none fits, it is the one that loses
  /// least.
  Assignment cheapest_within(double budget) const;
};

}  // namespace bitwright
