#include "bitwright/search/knapsack.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "bitwright/search/min_cut.h"

namespace bitwright {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

double weighed(const Price& price, const Price& weights) {
  return price.cost * weights.cost + price.loss * weights.loss;
}

/// Moves between assignments a site at a time, and remembers the cheapest that was within the budget.
class Walk {
 public:
  Walk(const Knapsack& problem, double budget, const Assignment& within)
      : problem_(problem), budget_(budget), couplings_(problem.sites.size()), best_(within) {
    for (const Knapsack::Coupling& coupling : problem.couplings) {
      for (const auto* sites : {&coupling.narrow, &coupling.wide}) {
        for (const std::size_t site : *sites) {
          if (couplings_[site].empty() || couplings_[site].back() != &coupling) couplings_[site].push_back(&coupling);
        }
      }
    }
    start(within);
    best_price_ = price_;
  }

  const Assignment& best() const { return best_; }

  void start(const Assignment& assignment) {
    current_ = assignment;
    price_ = problem_.price_of(assignment);
  }

  void move(std::size_t site, std::size_t option) {
    const Price change = change_of(site, option);
    current_[site] = option;
    price_ = {price_.cost + change.cost, price_.loss + change.loss};
    const double rounding = 1e-9 * std::abs(best_price_.cost);
    const bool is_better = price_.cost < best_price_.cost - rounding ||
                           (price_.cost <= best_price_.cost + rounding && price_.loss < best_price_.loss * (1 - 1e-9));
    if (!is_better || price_.loss > budget_) return;
    best_ = current_;
    best_price_ = price_;
  }

  /// Takes the step that sheds loss most cheaply until it is within the budget, and then those that save most.
  void descend() {
    while (const auto step = best_step()) move(step->first, step->second);
  }

  /// Tries every combination of the sites whose choice is the closest call.
  void try_core(const Price& weights) {
    constexpr std::size_t most_combinations = 40000;
    start(best_);
    std::vector<std::pair<double, std::size_t>> margins;
    for (std::size_t site = 0; site < current_.size(); ++site) {
      double margin = unbounded;
      for (std::size_t option = 0; option < problem_.sites[site].size(); ++option) {
        if (option != current_[site]) margin = std::min(margin, weighed(change_of(site, option), weights));
      }
      if (margin < unbounded) margins.emplace_back(margin, site);
    }
    std::ranges::sort(margins);
    std::vector<std::size_t> core;
    for (std::size_t combinations = 1; const auto& [margin, site] : margins) {
      combinations *= problem_.sites[site].size();
      if (combinations > most_combinations) break;
      core.push_back(site);
    }
    try_all(core);
  }

 private:
  Price local_price(std::size_t site) const {
    Price sum = problem_.sites[site][current_[site]].price;
    for (const Knapsack::Coupling* coupling : couplings_[site]) {
      if (problem_.is_due(*coupling, current_))
        sum = {sum.cost + coupling->price.cost, sum.loss + coupling->price.loss};
    }
    return sum;
  }

  Price change_of(std::size_t site, std::size_t option) {
    const Price before = local_price(site);
    std::swap(current_[site], option);
    const Price after = local_price(site);
    current_[site] = option;
    return {after.cost - before.cost, after.loss - before.loss};
  }

  std::optional<std::pair<std::size_t, std::size_t>> best_step() {
    const double excess = price_.loss - budget_;
    std::optional<std::pair<std::size_t, std::size_t>> step;
    double least_rate = unbounded;
    for (std::size_t site = 0; site < current_.size(); ++site) {
      for (std::size_t option = 0; option < problem_.sites[site].size(); ++option) {
        const Price change = change_of(site, option);
        if (excess > 0 ? change.loss >= 0 : change.cost >= 0 || price_.loss + change.loss > budget_) continue;
        const double rate = change.cost / (excess > 0 ? std::min(-change.loss, excess)
                                                      : std::max(change.loss, 0.0) + 1e-9 * budget_ + 1e-100);
        if (rate >= least_rate) continue;
        least_rate = rate;
        step = {site, option};
      }
    }
    return step;
  }

  void try_all(std::span<const std::size_t> sites) {
    if (sites.empty()) return;
    for (std::size_t option = 0; option < problem_.sites[sites[0]].size(); ++option) {
      move(sites[0], option);
      try_all(sites.subspan(1));
    }
  }

  const Knapsack& problem_;
  double budget_;
  std::vector<std::vector<const Knapsack::Coupling*>> couplings_;
  Assignment current_;
  Price price_;
  Assignment best_;
  Price best_price_;
};

}  // namespace

bool Knapsack::is_due(const Coupling& coupling, const Assignment& assignment) const {
  const auto is_narrow = [&](std::size_t site) { return sites[site][assignment[site]].is_narrow; };
  return std::ranges::any_of(coupling.narrow, is_narrow) &&
         (coupling.wide.empty() || !std::ranges::all_of(coupling.wide, is_narrow));
}

Price Knapsack::price_of(const Assignment& assignment) const {
  Price sum;
  const auto add = [&](const Price& price) { sum = {sum.cost + price.cost, sum.loss + price.loss}; };
  for (std::size_t site = 0; site < sites.size(); ++site) add(sites[site][assignment[site]].price);
  for (const Coupling& coupling : couplings) {
    if (is_due(coupling, assignment)) add(coupling.price);
  }
  return sum;
}

/// Each site has a best narrow option and a best wide one. The narrow sites are the source's side of a cut.
Assignment Knapsack::minimum(const Price& weights) const {
  struct Best {
    std::size_t option = 0;
    double value = unbounded;
  };
  MinCut cut;
  std::vector<std::array<Best, 2>> best(sites.size());
  std::vector<std::size_t> vertices;
  for (std::size_t site = 0; site < sites.size(); ++site) {
    for (std::size_t option = 0; option < sites[site].size(); ++option) {
      Best& own = best[site][sites[site][option].is_narrow ? 1 : 0];
      if (const double value = weighed(sites[site][option].price, weights); value < own.value) own = {option, value};
    }
    const double saving = best[site][0].value - best[site][1].value;
    const std::size_t vertex = vertices.emplace_back(cut.add_vertex());
    cut.add_edge(saving > 0 ? MinCut::source : vertex, saving > 0 ? vertex : MinCut::sink, std::abs(saving));
  }
  for (const Coupling& coupling : couplings) {
    const std::size_t any_narrow = cut.add_vertex();
    const std::size_t all_narrow = coupling.wide.empty() ? MinCut::sink : cut.add_vertex();
    for (const std::size_t site : coupling.narrow) cut.add_edge(vertices[site], any_narrow, unbounded);
    for (const std::size_t site : coupling.wide) cut.add_edge(all_narrow, vertices[site], unbounded);
    cut.add_edge(any_narrow, all_narrow, weighed(coupling.price, weights));
  }
  const std::vector<bool> narrow = std::move(cut).solve();
  Assignment assignment;
  for (std::size_t site = 0; site < sites.size(); ++site)
    assignment.push_back(best[site][narrow[vertices[site]] ? 1 : 0].option);
  return assignment;
}

/// Minima lie on the convex hull of all prices. Two neighbours there bracket the budget, and local search fills the
/// gap.
Assignment Knapsack::cheapest_within(double budget) const {
  const Price cheap = price_of(minimum({1, 0}));
  const Price exact = price_of(minimum({0, 1}));
  // The other measure breaks ties.
  const double rate =
      std::max(exact.cost - cheap.cost, 1e-6 * std::abs(exact.cost) + 1e-100) / std::max(cheap.loss, 1e-100);
  Assignment beyond = minimum({1, 1e-7 * rate});
  if (price_of(beyond).loss <= budget) return beyond;
  Assignment within = minimum({1e-12 / rate, 1});
  if (price_of(within).loss > budget) within = minimum({0, 1});
  if (exact.loss > budget) return within;
  Price weights;
  for (;;) {
    const Price low = price_of(within);
    const Price high = price_of(beyond);
    weights = {high.loss - low.loss, std::max(low.cost - high.cost, 0.0)};
    Assignment between = minimum(weights);
    const Price price = price_of(between);
    // Costs are negative where they count what is saved.
    const double known = std::min(weighed(low, weights), weighed(high, weights));
    if (!(weighed(price, weights) < known - 1e-9 * std::abs(known))) break;
    (price.loss <= budget ? within : beyond) = std::move(between);
  }
  Walk walk(*this, budget, within);
  // Neighbours gain most by changing together.
  for (const bool forwards : {true, false}) {
    walk.start(within);
    for (std::size_t i = 0; i < sites.size(); ++i) {
      const std::size_t site = forwards ? i : sites.size() - 1 - i;
      walk.move(site, beyond[site]);
    }
  }
  for (const Assignment& start : {within, beyond, walk.best()}) {
    walk.start(start);
    walk.descend();
  }
  walk.try_core(weights);
  walk.start(walk.best());
  walk.descend();
  return walk.best();
}

}  // namespace bitwright
