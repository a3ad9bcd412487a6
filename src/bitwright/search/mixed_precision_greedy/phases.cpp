#include "bitwright/search/mixed_precision_greedy/phases.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/search/knapsack.h"

namespace bitwright {
namespace {

constexpr auto search_names =
    std::to_array<std::string_view>({"quick", "brute-force", "binary", "interpolation", "reverse"});

struct Uniform {
  Widths option;
  GroupWidths widths;
  double score;
  double bit_ops;
};

Uniform measure_option(const GroupProblem& problem, const Widths& option) {
  GroupWidths widths;
  for (const std::vector<Widths>& own : problem.candidates) {
    const auto found = std::ranges::find_if(own, [&](const Widths& candidate) { return candidate.fits(option); });
    widths.push_back(found == own.end() ? own.front() : *found);
  }
  return {option, widths, problem.score(widths), problem.bit_ops(widths)};
}

void rank_groups(const GroupProblem& problem, const Uniform& baseline, std::vector<GroupEntry>& entries) {
  std::vector<std::pair<std::size_t, Widths>> changes;
  for (std::size_t group = 0; group < problem.candidates.size(); ++group) {
    for (const Widths& candidate : problem.candidates[group]) {
      if (candidate != baseline.widths[group]) changes.emplace_back(group, candidate);
    }
  }
  if (problem.prepare) problem.prepare(changes);
  for (const auto& [group, candidate] : changes) {
    GroupWidths widths = baseline.widths;
    widths[group] = candidate;
    entries.push_back(
        {group, candidate, problem.sensitivity(group, candidate), problem.bit_ops(widths) / baseline.bit_ops});
  }
  std::ranges::stable_sort(entries, std::greater(), [](const GroupEntry& entry) {
    const int bits = entry.candidate.activation.bits + entry.candidate.weight.value_or(NumberFormat{0}).bits;
    return std::tuple{entry.score, bits, -entry.bit_ops};
  });
}

void lower_groups(const GroupProblem& problem, Search search, const Uniform& baseline, GroupSearch& found) {
  const auto point = [&](std::size_t last) {
    GroupWidths widths = baseline.widths;
    for (std::size_t i = 0; i <= last; ++i) widths[found.sensitivities[i].group] = found.sensitivities[i].candidate;
    return widths;
  };
  std::map<std::size_t, double> scores;
  const auto score_of = [&](std::size_t position) {
    if (scores.contains(position)) return scores.at(position);
    GroupEntry entry = found.sensitivities[position];
    entry.score = problem.score(point(position));
    entry.bit_ops = problem.bit_ops(point(position)) / baseline.bit_ops;
    found.pareto.insert(found.pareto.begin() + std::distance(scores.begin(), scores.lower_bound(position)), entry);
    return scores[position] = entry.score;
  };
  if (!problem.target) {
    for (std::size_t position = 0; position < found.sensitivities.size(); ++position) score_of(position);
  } else if (const auto last = last_passing(found.sensitivities.size(), *problem.target, search, score_of)) {
    found.chosen = point(*last);
  }
}

void raise_groups(const GroupProblem& problem, const Uniform& baseline, GroupWidths widths, GroupSearch& found) {
  const auto is_present = [&](const GroupEntry& entry) { return widths[entry.group] == entry.candidate; };
  const auto worst_first = found.sensitivities | std::views::reverse;
  for (auto worst = worst_first.end(); (worst = std::ranges::find_if(worst_first, is_present)) != worst_first.end();) {
    const std::vector<Widths>& own = problem.candidates[worst->group];
    const auto place = std::ranges::find(own, worst->candidate);
    const Widths& limit = baseline.widths[worst->group];
    widths[worst->group] = *place > limit ? limit : *(place - 1);
    const double score = problem.score(widths);
    found.pareto.push_back({worst->group, widths[worst->group], score, problem.bit_ops(widths) / baseline.bit_ops});
    if (!problem.target || score < *problem.target) continue;
    found.chosen = widths;
    return;
  }
}

}  // namespace

std::string to_string(Search search) { return std::string(search_names.at(static_cast<std::size_t>(search))); }

Search parse_search(std::string_view name) { return static_cast<Search>(position_of(name, search_names, "search")); }

std::optional<std::size_t> last_passing(std::size_t count, double target, Search search,
                                        const std::function<double(std::size_t)>& score_of) {
  if (count == 0) return std::nullopt;
  if (search == Search::brute_force) {
    std::optional<std::size_t> last;
    for (std::size_t next = 0; next < count; ++next) {
      const double score = score_of(next);
      if (score >= target) last = next;
      if (score <= target) break;
    }
    return last;
  }
  std::size_t low = 0;
  std::size_t high = count - 1;
  double high_score = score_of(high);
  if (high_score >= target) return high;
  double low_score = score_of(low);
  if (low_score < target) return std::nullopt;
  while (low_score > target && high - low > 1) {
    const double share = search == Search::binary ? 0.5 : (low_score - target) / (low_score - high_score);
    const auto step = static_cast<std::size_t>(std::round(share * static_cast<double>(high - low)));
    const std::size_t probe = std::clamp(low + step, low + 1, high - 1);
    const double score = score_of(probe);
    (score >= target ? low : high) = probe;
    (score >= target ? low_score : high_score) = score;
  }
  return low;
}

void search_groups(const GroupProblem& problem, Search search, GroupSearch& found) {
  std::vector<Uniform> options;
  for (const Widths& option : problem.options) options.push_back(measure_option(problem, option));
  const Uniform& baseline = *std::ranges::max_element(options, {}, &Uniform::score);
  const Uniform& lowest =
      *std::ranges::min_element(options, {}, [](const Uniform& own) { return std::pair{own.bit_ops, -own.score}; });
  found.baseline = baseline.option;
  found.chosen = baseline.widths;
  found.met = !problem.target || baseline.score >= *problem.target;
  if (!found.met) return;
  if (problem.target && lowest.score > *problem.target) {
    found.chosen = lowest.widths;
    return;
  }
  rank_groups(problem, baseline, found.sensitivities);
  if (search == Search::reverse) return raise_groups(problem, baseline, lowest.widths, found);
  lower_groups(problem, search, baseline, found);
}

double convert_cost(const GroupWidths& widths, const std::vector<GroupEdge>& edges) {
  double cost = 0;
  for (const GroupEdge& edge : edges)
    cost += widths[edge.from].activation == widths[edge.to].activation ? 0 : edge.cost;
  return cost;
}

GroupWidths with_fewer_converts(const GroupWidths& widths, const std::vector<std::vector<Widths>>& candidates,
                                const std::vector<double>& multiplications, const std::vector<GroupEdge>& edges,
                                double share) {
  if (share >= 1) return widths;
  Knapsack problem;
  std::vector<std::vector<Widths>> choices;
  for (std::size_t group = 0; group < widths.size(); ++group) {
    const bool is_narrow = widths[group].activation == NumberFormat{8};
    const Widths wide{{16}, widths[group].weight};
    choices.push_back({widths[group], wide});
    problem.sites.push_back({{{}, is_narrow}});
    // Of two answers with equal bit-ops, the one that changes fewer groups wins.
    if (is_narrow && std::ranges::count(candidates[group], wide) > 0)
      problem.sites.back().push_back({{multiplications[group] + 1e-3}, false});
  }
  for (const GroupEdge& edge : edges) {
    problem.couplings.push_back({{edge.from}, {edge.to}, {0, edge.cost}});
    problem.couplings.push_back({{edge.to}, {edge.from}, {0, edge.cost}});
  }
  const double allowed = share * problem.price_of(Assignment(widths.size())).loss;
  const Assignment assignment = problem.cheapest_within(allowed * (1 + 1e-9));
  GroupWidths result;
  for (std::size_t group = 0; group < widths.size(); ++group) result.push_back(choices[group][assignment[group]]);
  return result;
}

}  // namespace bitwright
