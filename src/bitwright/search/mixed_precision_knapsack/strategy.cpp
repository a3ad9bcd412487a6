#include "bitwright/search/mixed_precision_knapsack/strategy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "bitwright/search/mixed_precision_knapsack/bracket.h"
#include "bitwright/search/mixed_precision_knapsack/estimate.h"
#include "bitwright/search/mixed_precision_knapsack/mix_times.h"
#include "bitwright/search/mixed_precision_knapsack/noise_weights.h"

namespace bitwright {

/// A checkpoint stores these.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Noises::Shared, sites, noise)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Noises, own, shared)

namespace {

class KnapsackSearch {
 public:
  KnapsackSearch(const Space& space, Trials& trials, const Thoroughness& thoroughness, std::vector<Trial>& timed)
      : space_(space),
        trials_(trials),
        objective_(trials.objective()),
        job_(trials.job()),
        thoroughness_(thoroughness),
        timed_(timed),
        float_bytes_(trials.float_bytes()),
        estimate_(space, trials.macs(), float_bytes_, job_.target),
        times_(space, trials) {}

  void run() {
    if (objective_.max_memory && job_.backend().has_arena()) estimate_.count_arena(float_bytes_);
    if (objective_.needs_times()) times_.profile(estimate_, timed_);
    for (std::size_t slot = 0; slot < space_.slots().size() && (objective_.aim == Aim::size || must_shrink()); ++slot)
      estimate_.set_size(slot, static_cast<double>(job_.backend().size_of(
                                   job_.backend().write(space_.model(), space_.planned(slot).plan).model)) /
                                   float_bytes_);
    if (objective_.minimizes_error) return spend_limits();
    const Estimate profiled = estimate_;
    search_from(objective_.aim == Aim::latency ? settle_fastest() : solve(any_noise));
    if (objective_.aim == Aim::latency && thoroughness_.tries_fixed_ranges) try_fixed_ranges(profiled);
    if (can_fall_back() && !is_met()) {
      estimate_ = profiled;
      keep_to_float(estimate_);
      search_from(solve(any_noise));
    }
    if (!trials_.is_within_limits(*trials_.best()) && objective_.max_bytes && !must_shrink())
      attempt(estimate_.solve({}, 0));
    fill_frontier();
  }

  /// Returns a slower mix than the best whose accuracy pays for that, or null.
  const Point* spend_spare_time() {
    const auto found = std::ranges::find(tried_, trials_.best(), &std::pair<const Assignment, const Point*>::second);
    if (thoroughness_.spare_time == 0 || found == tried_.end() || !is_met() || times_.computes_in_float(found->first))
      return nullptr;
    const auto& [start, fastest] = *found;
    probe();
    // The result is to stay clearly faster than float, although the estimate is a few hundredths off.
    constexpr double most_time = 0.8;
    const double share = estimate_.costs_of(start).time / times_.float_time();
    const double spare = std::max(std::min(thoroughness_.spare_time * share, most_time - 0.02 - share), 0.01);
    double room = spare;
    for (std::size_t turn = 0; turn < thoroughness_.trials; ++turn) {
      const auto next = most_profitable(start, room);
      if (!next) return nullptr;
      const Point& point = attempt(*next);
      const double time = trials_.costs_of(point).time;
      const double slowness = (time - trials_.costs_of(*fastest).time) / times_.float_time();
      if (slowness >= spare + 0.03 || (slowness >= 0.01 && time > most_time * times_.float_time())) {
        // A mix between this one and the fastest may still pay.
        room = std::min(room, slowness_of(*next, start)) - 0.01;
        continue;
      }
      const double gain_db = point.figures.quality.ranking_db - fastest->figures.quality.ranking_db;
      const bool stands = point.is_accurate() && trials_.is_within_limits(point) && !trials_.is_too_slow(point);
      return stands && profit(gain_db, slowness / 1.25, start) > 0 ? &point : nullptr;
    }
    return nullptr;
  }

 private:
  /// `slowness` is the time that is added to that of `start`, as a share of float's.
  double profit(double gain_db, double slowness, const Assignment& start) const {
    // Each hundredth of float's time must gain this much.
    constexpr double least_db_per_percent = 0.15;
    // Under twice float's speed, time counts threefold. A small model takes next to none either way.
    const double end = estimate_.costs_of(start).time / times_.float_time() + slowness;
    const double scarce = is_small() ? 0 : std::max(std::min(slowness, end - 0.5), 0.0);
    return gain_db - least_db_per_percent * 100 * std::max(slowness + 2 * scarce, 0.01);
  }

  bool is_small() const {
    constexpr double small_effort = 1e8;
    return trials_.macs().effort() < small_effort;
  }

  double slowness_of(const Assignment& mix, const Assignment& start) const {
    return (estimate_.costs_of(mix).time - estimate_.costs_of(start).time) / times_.float_time();
  }

  std::optional<Assignment> most_profitable(const Assignment& start, double most_slowness) {
    const double noise = estimate_.noise_of(start);
    std::optional<Assignment> best;
    double most = 0;
    for (int step = 1; step <= 24; ++step) {
      Assignment own = solve(noise / as_power(0.5 * step));
      const double slowness = slowness_of(own, start);
      const double expected =
          profit(10 * std::log10(noise / std::max(estimate_.noise_of(own), 1e-30)), slowness, start);
      if (slowness > most_slowness || times_.computes_in_float(own)) break;
      if (expected > most) std::tie(best, most) = std::pair{std::move(own), expected};
    }
    return best;
  }

  /// Giving up cost for accuracy never makes a site narrow, so only those of the cheapest mix need be measured.
  void start_from(const Assignment& cheapest) {
    cheapest_ = cheapest;
    has_probed_ = false;
    estimate_.forbid([&](std::size_t site, const Space::Option& option) {
      return is_narrow(option.precision()) && !is_narrow(space_.option(cheapest, site).precision());
    });
  }

  void search_from(const Assignment& cheapest) {
    start_from(cheapest);
    close_in(cheapest);
  }

  /// Builds the most exact mix that the estimate puts within the limits, and corrects the estimate by each.
  void spend_limits() {
    start_from(objective_.aim == Aim::latency ? settle_fastest() : solve(any_noise));
    attempt(cheapest_);
    probe();
    double room = 1;
    for (std::size_t turn = 0; turn < 2 * thoroughness_.trials; ++turn) {
      const Assignment next = most_exact_within(room);
      const bool is_new = !tried_.contains(next);
      if (trials_.is_within_limits(attempt(next)) && !is_new) return;
      // The estimate may swing between two mixes that are both just over a limit.
      if (!is_new) room *= 0.98;
    }
  }

  Assignment most_exact_within(double room) const {
    constexpr int halvings = 16;
    const auto fits = [&](const Assignment& assignment) {
      return std::ranges::all_of(limits(), [&](const auto& limit) {
        return estimate_.costs_of(assignment).*limit.first <= room * limit.second;
      });
    };
    Assignment found = solve(0);
    if (fits(found)) return found;
    double low = std::max(estimate_.noise_of(found), 1e-30);
    found = solve(any_noise);
    double high = std::max(estimate_.noise_of(found), low);
    for (int step = 0; step < halvings; ++step) {
      const double budget = std::sqrt(low * high);
      Assignment next = solve(budget);
      (fits(next) ? high : low) = budget;
      if (fits(next)) found = std::move(next);
    }
    return found;
  }

  using Limits = std::array<std::pair<double Costs::*, double>, 3>;

  Limits limits() const {
    const auto share_of = [&](std::optional<std::uint64_t> bytes) {
      return bytes ? static_cast<double>(*bytes) / float_bytes_ : any_noise;
    };
    return {{{&Costs::size, share_of(objective_.max_bytes)},
             {&Costs::memory, share_of(objective_.max_memory)},
             {&Costs::time, 1 / objective_.min_speedup.value_or(1e-9)}}};
  }

  /// They call for other steps than dynamic layers do, and so for a search of their own.
  void try_fixed_ranges(Estimate estimate) {
    estimate.favours_dynamic = false;
    const Assignment fastest = solve(estimate, any_noise);
    const auto is_new = [&](std::size_t site) {
      return is_narrow(space_.option(fastest, site).precision()) &&
             is_dynamic(space_.option(cheapest_, site).precision());
    };
    const double best = std::min(trials_.costs_of(*trials_.best()).time, estimate.costs_of(cheapest_).time);
    if (std::ranges::none_of(std::views::iota(std::size_t{0}, fastest.size()), is_new) ||
        estimate.costs_of(fastest).time > 0.95 * best)
      return;
    estimate_ = std::move(estimate);
    search_from(fastest);
  }

  /// Returns true if the size is limited to more than a byte under float's.
  bool must_shrink() const {
    return objective_.max_bytes && static_cast<double>(*objective_.max_bytes) + 1 < float_bytes_;
  }

  static void keep_to_float(Estimate& estimate) {
    estimate.forbid([](std::size_t, const Space::Option& option) { return !runs_as_float(option.precision()); });
  }

  /// The profiles show little of what conversions cost between kernels that differ, so real mixes are timed too.
  Assignment settle_fastest() {
    constexpr int most_timings = 3;
    std::map<double, Assignment> by_time;
    for (int timing = 0; timing < most_timings; ++timing) {
      const Assignment fastest = solve(any_noise);
      if (must_shrink()) return fastest;
      if (times_.computes_in_float(fastest)) break;
      const double time = times_.time_of(fastest);
      by_time[time] = fastest;
      if (!estimate_.fit_conversions(fastest, time) || solve(any_noise) == fastest) break;
    }
    if (!by_time.empty() && by_time.begin()->first < time_to_beat()) return by_time.begin()->second;
    keep_to_float(estimate_);
    return solve(any_noise);
  }

  /// A mix must take less time than this, unless it computes in float.
  double time_to_beat() const { return std::min(times_.float_time(), 1.0) / objective_.least_gain.value_or(1); }

  Assignment solve(double budget) const {
    Assignment found = solve(estimate_, budget);
    if (!objective_.least_gain || times_.computes_in_float(found) || estimate_.costs_of(found).time < time_to_beat())
      return found;
    Estimate in_float = estimate_;
    keep_to_float(in_float);
    return solve(in_float, budget);
  }

  /// A limit that the cheapest mix would break is given a price, the least that keeps it.
  Assignment solve(const Estimate& estimate, double budget) const {
    constexpr int halvings = 7;
    Assignment found = estimate.solve(objective_.weights(), budget);
    Limits all = limits();
    if (objective_.least_gain && !times_.computes_in_float(found))
      all.back().second = std::min(all.back().second, time_to_beat());
    Costs weights = objective_.weights();
    for (const auto& [measure, most] : all) {
      const bool is_aim = objective_.weights().*measure == 1;
      if (is_aim || estimate.costs_of(found).*measure <= most) continue;
      double low = 1e-3;
      double high = 1e3;
      weights.*measure = high;
      found = estimate.solve(weights, budget);
      for (int step = 0; step < halvings && estimate.costs_of(found).*measure <= most; ++step) {
        weights.*measure = std::sqrt(low * high);
        Assignment next = estimate.solve(weights, budget);
        const bool keeps_it = estimate.costs_of(next).*measure <= most;
        (keeps_it ? high : low) = weights.*measure;
        if (keeps_it) found = std::move(next);
      }
      weights.*measure = high;
    }
    return found;
  }

  std::string reason_for(const Assignment& assignment, std::size_t site) const {
    const Precision cheapest = space_.option(cheapest_, site).precision();
    if (assignment[site] != cheapest_[site])
      return fmt::format("as {} it would cost too much accuracy for what it saves", to_string(cheapest));
    return objective_.aim == Aim::latency ? "nothing else is faster here, conversions included"
           : objective_.aim == Aim::size  ? "nothing else is smaller here"
                                          : "nothing else takes fewer bit-ops here";
  }

  Mix mix_of(const Assignment& assignment) const {
    return space_.mix_of(assignment, [&](std::size_t site) { return reason_for(assignment, site); });
  }

  const Point& attempt(const Assignment& assignment) {
    const Point& point = trials_.measure(mix_of(assignment));
    tried_[assignment] = &point;
    const Costs costs = trials_.costs_of(point);
    const bool is_timed = point.figures.speedup && !point.figures.computes_in_float();
    if (is_timed) estimate_.fit_conversions(assignment, costs.time);
    estimate_.anchor(assignment, point.figures.speedup ? std::optional(costs.time) : std::nullopt, costs.size,
                     costs.memory);
    return point;
  }

  void probe() {
    if (std::exchange(has_probed_, true)) return;
    const NoiseOptions probing = noise_options(objective_, job_.evaluator.tasks(), thoroughness_.probing);
    const Point& point = *tried_.at(cheapest_);
    const std::string key = digest(fmt::format("{} {} {} {}{}", key_of(space_), cheapest_, probing.weights,
                                               probing.budget, fmt::join(probing.losses, "")));
    estimate_.set_noises(trials_.checkpoint().remember("noises of " + key, [&] {
      if (has_rival_ranges(space_))
        return measure_noises(space_, cheapest_, plan_candidate(job_, point.mix.mapping, objective_.plan_options),
                              probing, trials_.macs(), job_);
      return measure_noises(space_, cheapest_, trials_.candidate_of(point), probing, trials_.macs(), job_);
    }));
  }

  /// Returns true if the mixes that compute in float are still to be searched.
  bool can_fall_back() const { return objective_.least_gain && !times_.computes_in_float(cheapest_); }

  bool is_met() const {
    const Point& best = *trials_.best();
    return best.is_accurate() && trials_.is_within_limits(best) && !trials_.is_too_slow(best);
  }

  /// Returns true if the mix could beat the best so far by enough to pay for building it.
  bool is_promising(const Assignment& assignment) const {
    const auto best = std::ranges::find(tried_, trials_.best(), &std::pair<const Assignment, const Point*>::second);
    if (!is_met() || best == tried_.end()) return true;
    const bool saves_time = objective_.aim == Aim::latency && !times_.computes_in_float(assignment);
    const double least_saving = saves_time ? 0.02 : objective_.aim == Aim::latency ? 2e-4 : 0.005;
    return cost_of(assignment) < (1 - least_saving) * cost_of(best->first);
  }

  /// Returns how many trials it may take to close in. Those of a small model are cheap.
  std::size_t trials_to_close_in() const { return thoroughness_.trials * (is_small() ? 3 : 1); }

  /// Returns true if the best mix has integers, and is much slower than each one that is faster and inaccurate.
  bool has_wide_gap() const {
    constexpr double wide = 1.15;
    const Point& best = *trials_.best();
    if (objective_.aim != Aim::latency || best.figures.computes_in_float()) return false;
    const double time = trials_.costs_of(best).time;
    double nearest = 0;
    for (const auto& [assignment, point] : tried_) {
      const double own = trials_.costs_of(*point).time;
      if (!point->is_accurate() && own < time) nearest = std::max(nearest, own);
    }
    return nearest > 0 && time > wide * nearest;
  }

  /// Returns true if it has made `enough` trials, and the further ones that its results call for.
  bool has_tried(std::size_t enough) const {
    const std::size_t most = enough + (has_wide_gap() ? thoroughness_.trials : 0);
    // Falling back to float gives up all speed, so the mixes between are worth more trials.
    return (tried_.size() >= most && trials_.best()->is_accurate()) ||
           (tried_.size() >= enough + 2 * thoroughness_.trials && can_fall_back());
  }

  void close_in(const Assignment& start) {
    constexpr std::size_t most_turns = 100;
    const std::size_t enough = tried_.size() + trials_to_close_in();
    // Refining may take longer than there is.
    if (trials_.is_pressed() && job_.can_refine(space_.slots()[0])) trials_.measure_plainly(mix_of(start));
    const Point& first = attempt(start);
    if (first.is_accurate() && is_met()) return;
    if (can_fall_back() &&
        trials_.costs_of(first).time * thoroughness_.least_speedup > std::min(times_.float_time(), 1.0))
      return;
    probe();
    Bracket bracket;
    bracket.add(estimate_.noise_of(start), first);
    for (std::size_t turn = 0; turn < most_turns && !bracket.is_closed(); ++turn) {
      if (has_tried(enough)) return;
      const Assignment next = solve(bracket.budget());
      // Those need other steps, and get a search of their own.
      if (can_fall_back() && times_.computes_in_float(next)) {
        bracket.skip();
        continue;
      }
      const bool gains_little = estimate_.costs_of(next).time > 0.9 * time_to_beat();
      if (tried_.size() >= enough && can_fall_back() && gains_little) return;
      const auto earlier = tried_.find(next);
      const double noise = estimate_.noise_of(next);
      if (earlier == tried_.end() ? !is_promising(next) : earlier->second->is_accurate()) {
        bracket.stretch();
        continue;
      }
      const Point& point = attempt(next);
      // Nothing is more exact.
      if (!point.is_accurate() && noise > bracket.budget()) return;
      bracket.add(noise, point);
    }
  }

  double cost_of(const Assignment& assignment) const {
    return estimate_.costs_of(assignment).weighed(objective_.weights());
  }

  /// Returns the most exact mix that is no dearer than half way between two others.
  Assignment between(const Assignment& cheap, const Assignment& dear) const {
    constexpr int halvings = 10;
    const double middle = (cost_of(cheap) + cost_of(dear)) / 2;
    double high = estimate_.noise_of(cheap);
    double low = std::max(estimate_.noise_of(dear), 1e-9 * high);
    std::array found{cheap, dear};
    for (int step = 0; step < halvings; ++step) {
      const double budget = std::sqrt(low * high);
      const Assignment next = estimate_.solve(objective_.weights(), budget);
      const bool is_cheap = cost_of(next) <= middle;
      (is_cheap ? high : low) = budget;
      found.at(is_cheap ? 0 : 1) = next;
    }
    return found[0] == cheap ? found[1] : found[0];
  }

  /// Measures the most exact mix, and then those that fill the widest gaps in cost.
  void fill_frontier() {
    const std::size_t most_trials = trials_.points().size() + 2 * thoroughness_.points;
    const auto wants_more = [&] {
      return trials_.unbeaten().size() < thoroughness_.points && trials_.points().size() < most_trials;
    };
    if (wants_more()) attempt(estimate_.solve(objective_.weights(), 0));
    for (std::set<Assignment> closed; wants_more();) {
      probe();
      std::vector<Assignment> order;
      for (const auto& [assignment, point] : tried_) order.push_back(assignment);
      std::ranges::sort(order, {}, [&](const Assignment& assignment) { return cost_of(assignment); });
      std::multimap<double, std::size_t, std::greater<>> gaps;
      for (std::size_t i = 0; i + 1 < order.size(); ++i) {
        if (!closed.contains(order[i])) gaps.emplace(cost_of(order[i + 1]) - cost_of(order[i]), i);
      }
      if (gaps.empty()) return;
      const std::size_t widest = gaps.begin()->second;
      const Assignment next = between(order[widest], order[widest + 1]);
      if (tried_.contains(next)) closed.insert(order[widest]);
      attempt(next);
    }
  }

  const Space& space_;
  Trials& trials_;
  const SearchObjective& objective_;
  const Job& job_;
  const Thoroughness& thoroughness_;
  std::vector<Trial>& timed_;
  double float_bytes_;
  Estimate estimate_;
  MixTimes times_;
  Assignment cheapest_;
  std::map<Assignment, const Point*> tried_;
  bool has_probed_ = false;
};

}  // namespace

Strategy knapsack_strategy(Thoroughness thoroughness) {
  return [thoroughness](const Space& space, Trials& trials, SearchResult& result) -> const Point* {
    KnapsackSearch search(space, trials, thoroughness, result.choice.trials);
    search.run();
    return search.spend_spare_time();
  };
}

}  // namespace bitwright
