#include "bitwright/search/knapsack.h"

#include <cmath>

#include "bitwright/search/stored_figures.h"
#include "support.h"

namespace bitwright {
namespace {

/// A chain with some skips, in which a narrow option is cheap, and a conversion is not.
Knapsack random_knapsack(std::size_t count, Draws& draws) {
  const auto amount = [&] { return std::exp(static_cast<double>(draws.normal(1)[0])); };
  Knapsack problem;
  for (std::size_t site = 0; site < count; ++site) {
    const double cost = amount();
    const double loss = amount() * amount();
    problem.sites.push_back({{{0.4 * cost, loss}, true}, {{cost, 0}, false}});
    if (draws.below(4) == 0) problem.sites.back().push_back({{0.7 * cost, 0.3 * loss}, false});
    if (site == 0) continue;
    const std::size_t before = draws.below(3) == 0 ? draws.below(site) : site - 1;
    problem.couplings.push_back({{site}, {before}, {0.1 * amount(), 0}});
    problem.couplings.push_back({{before}, {site, site - 1}, {0.1 * amount(), 0}});
    problem.couplings.push_back({{before, site}, {}, {0, amount()}});
  }
  return problem;
}

std::vector<Price> all_prices(const Knapsack& problem) {
  std::vector<Price> prices;
  Assignment assignment(problem.sites.size());
  for (std::size_t carry = 0; carry < assignment.size();) {
    prices.push_back(problem.price_of(assignment));
    for (carry = 0; carry < assignment.size() && ++assignment[carry] == problem.sites[carry].size(); ++carry)
      assignment[carry] = 0;
  }
  return prices;
}

TEST(Knapsack, TheMinimumIsExact) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    Draws draws(seed);
    const Knapsack problem = random_knapsack(8, draws);
    const Price weights{1, std::pow(2.0, static_cast<double>(draws.below(8)) - 6)};
    const auto weighed = [&](const Price& price) { return price.cost * weights.cost + price.loss * weights.loss; };
    EXPECT_NEAR(weighed(problem.price_of(problem.minimum(weights))),
                weighed(std::ranges::min(all_prices(problem), {}, weighed)), 1e-9);
  }
}

TEST(Knapsack, ComesWithinTwoPercentOfTheCheapest) {
  // The larger have more assignments than it tries.
  for (unsigned seed = 0; seed < 12; ++seed) {
    Draws draws(seed);
    const Knapsack problem = random_knapsack(seed < 10 ? 9 : 16, draws);
    const std::vector<Price> prices = all_prices(problem);
    for (const double share : {0.0, 0.05, 0.2, 0.5, 0.9}) {
      const double budget = share * prices[0].loss;
      double least = std::numeric_limits<double>::max();
      for (const Price& price : prices) least = price.loss <= budget ? std::min(least, price.cost) : least;
      const Price found = problem.price_of(problem.cheapest_within(budget));
      EXPECT_LE(found.loss, budget * (1 + 1e-9));
      EXPECT_LE(found.cost, 1.02 * least) << seed << " " << share;
    }
  }
}

TEST(Knapsack, CostsMayBeSavings) {
  const Knapsack problem{{{{{-5, 4}, true}, {{0, 0}}}, {{{-4, 4}, true}, {{0, 0}}}}};
  EXPECT_EQ(problem.cheapest_within(5), (Assignment{0, 1}));
}

TEST(Knapsack, LosesLeastWhereNothingIsWithin) {
  const Knapsack problem{{{{{1, 5}}, {{2, 3}}}, {{{1, 1}}}}};
  EXPECT_EQ(problem.cheapest_within(1), (Assignment{1, 0}));
}

TEST(Figures, AMixThatIsWorseInBatchesMustGainMoreSpeed) {
  const SearchObjective objective{.least_gain = 1.05, .least_gain_if_batches_lose = 1.15};
  // A search reads every trial back from its checkpoint.
  const auto gains_too_little = [&](const Figures& figures) {
    return nlohmann::json(figures).get<Figures>().gains_too_little(objective, 1);
  };
  Figures figures{.layers = {{Precision::w8_dynamic, 1}}, .speedup = 1.1};
  EXPECT_FALSE(gains_too_little(figures));
  figures.quality.batching = {256, 4.0};
  EXPECT_TRUE(gains_too_little(figures));
  figures.speedup = 1.2;
  EXPECT_FALSE(gains_too_little(figures));
}

}  // namespace
}  // namespace bitwright
