// The three phases of a search by group, on scores that the tests make up.
#include "bitwright/search/mixed_precision_greedy/phases.h"

#include "support.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using Visits = std::vector<std::size_t>;

constexpr Widths a8w8{{8}, NumberFormat{8}};
constexpr Widths a16w8{{16}, NumberFormat{8}};
constexpr Widths a16w16{{16}, NumberFormat{16}};

std::pair<std::optional<std::size_t>, Visits> walk_list(const std::vector<double>& scores, Search search) {
  Visits visits;
  const auto last = last_passing(scores.size(), 0.85, search, [&](std::size_t point) {
    visits.push_back(point);
    return scores[point];
  });
  return {last, visits};
}

TEST(ParetoList, AllSearchesAgreeOnFallingScores) {
  const std::vector scores{.90, .89, .88, .86, .84, .80, .70, .50};
  EXPECT_EQ(walk_list(scores, Search::brute_force), std::pair(std::optional<std::size_t>(3), Visits{0, 1, 2, 3, 4}));
  EXPECT_EQ(walk_list(scores, Search::binary), std::pair(std::optional<std::size_t>(3), Visits{7, 0, 4, 2, 3}));
  EXPECT_EQ(walk_list(scores, Search::interpolation),
            std::pair(std::optional<std::size_t>(3), Visits{7, 0, 1, 2, 3, 4}));
}

TEST(ParetoList, SearchesDifferWhereScoresRiseAgain) {
  const std::vector scores{.90, .84, .88, .87, .86, .80, .70, .50};
  EXPECT_EQ(walk_list(scores, Search::binary).first, 4);
  EXPECT_EQ(walk_list(scores, Search::brute_force).first, 0);
  EXPECT_EQ(walk_list(scores, Search::interpolation).first, 0);
}

TEST(ParetoList, StopsAtItsEndsAndAtAnExactHit) {
  EXPECT_EQ(walk_list({.9, .85, .85, .1}, Search::brute_force).second, (Visits{0, 1}));
  EXPECT_EQ(walk_list({.9, .9, .85}, Search::binary).second, Visits{2});
  EXPECT_EQ(walk_list({.85, .9, .9, .1}, Search::binary).first, 0);
  EXPECT_EQ(walk_list({.9, .9, .85, .85, .1}, Search::binary).first, 2);
  for (const Search search : {Search::brute_force, Search::binary, Search::interpolation})
    EXPECT_EQ(walk_list({.8, .7}, search).first, std::nullopt);
}

/// Each group loses its own amount at 8 bits, and a tenth of that at A16W8.
GroupProblem problem_of(const std::vector<double>& losses, std::optional<double> target,
                        const std::vector<Widths>& options = {a8w8, a16w8}) {
  std::vector<Widths> sorted = options;
  std::ranges::sort(sorted, std::greater());
  const auto loss = [losses](std::size_t group, const Widths& widths) {
    return losses[group] * (widths == a8w8 ? 1 : widths == a16w8 ? 0.125 : 0);
  };
  return {std::vector(losses.size(), sorted),
          options,
          target,
          [](const GroupWidths& all) {
            double sum = 0;
            for (std::size_t group = 0; group < all.size(); ++group)
              sum += static_cast<double>(group + 1) * all[group].activation.bits *
                     all[group].weight.value_or(NumberFormat{}).bits;
            return sum;
          },
          [loss](std::size_t group, const Widths& widths) { return 100 - loss(group, widths); },
          [loss](const GroupWidths& all) {
            double score = 100;
            for (std::size_t group = 0; group < all.size(); ++group) score -= loss(group, all[group]);
            return score;
          }};
}

GroupSearch searched(const GroupProblem& problem, Search search = Search::binary) {
  GroupSearch found;
  search_groups(problem, search, found);
  return found;
}

std::vector<std::size_t> groups_in(const std::vector<GroupEntry>& entries) {
  std::vector<std::size_t> groups;
  std::ranges::transform(entries, back_inserter(groups), &GroupEntry::group);
  return groups;
}

TEST(Phases, LowerTheHarmlessGroupsFirst) {
  for (const Search search : {Search::brute_force, Search::binary, Search::interpolation, Search::reverse}) {
    const GroupSearch found = searched(problem_of({16, 1, 8, 2}, 93), search);
    EXPECT_EQ(found.baseline, a16w8);
    EXPECT_THAT(groups_in(found.sensitivities), ElementsAre(1, 3, 2, 0));
    EXPECT_THAT(found.chosen, ElementsAre(a16w8, a8w8, a16w8, a8w8));
    EXPECT_TRUE(found.met);
  }
}

TEST(Phases, TheBaselineIsTheBestOptionAndTheFirstOnATie) {
  EXPECT_EQ(searched(problem_of({-1, -1}, 0)).baseline, a8w8);
  EXPECT_EQ(searched(problem_of({0, 0}, 0, {a16w8, a8w8})).baseline, a16w8);
}

TEST(Phases, EndEarlyWhereOneOptionDecides) {
  const GroupSearch missed = searched(problem_of({8, 8}, 99));
  EXPECT_FALSE(missed.met);
  EXPECT_THAT(missed.chosen, ElementsAre(a16w8, a16w8));
  const GroupSearch lowest = searched(problem_of({8, 8}, 83));
  EXPECT_THAT(lowest.chosen, ElementsAre(a8w8, a8w8));
  EXPECT_TRUE(missed.sensitivities.empty() && lowest.sensitivities.empty());
  EXPECT_FALSE(searched(problem_of({8, 8}, 84)).sensitivities.empty());
}

TEST(Phases, KeepTheBaselineIfTheFirstPointMisses) {
  EXPECT_THAT(searched(problem_of({8, 8}, 95)).chosen, ElementsAre(a16w8, a16w8));
}

TEST(Phases, BreakTiesByBitsThenBitOpsThenOrder) {
  GroupProblem problem = problem_of({1, 1}, std::nullopt, {a16w16, a16w8, a8w8});
  problem.sensitivity = [](std::size_t, const Widths&) { return 1; };
  const GroupSearch found = searched(problem);
  EXPECT_THAT(groups_in(found.sensitivities), ElementsAre(1, 0, 1, 0));
  EXPECT_EQ(found.sensitivities[1].candidate, a16w8);
  problem.bit_ops = [](const GroupWidths&) { return 1; };
  EXPECT_THAT(groups_in(searched(problem).sensitivities), ElementsAre(0, 1, 0, 1));
}

TEST(Phases, WithoutATargetMeasureTheWholeList) {
  const GroupSearch found = searched(problem_of({1, 16}, std::nullopt, {a16w16, a16w8, a8w8}));
  ASSERT_THAT(groups_in(found.pareto), ElementsAre(0, 0, 1, 1));
  EXPECT_EQ(found.pareto[1].score, 99);
  EXPECT_EQ(found.pareto.back().bit_ops, 0.25);
}

TEST(Phases, AGroupThatCannotTakeAnOptionHasItsOwnFirst) {
  GroupProblem problem = problem_of({8, 1, 16}, 88);
  problem.candidates[0] = {a8w8};
  problem.score = [score = problem.score](const GroupWidths& all) {
    EXPECT_EQ(all[0], a8w8);
    return score(all);
  };
  EXPECT_THAT(searched(problem).chosen, ElementsAre(a8w8, a8w8, a16w8));
}

TEST(Phases, ReverseRaisesOneStepAtATime) {
  const GroupSearch found = searched(problem_of({1, 64}, 98.5, {a16w16, a16w8, a8w8}), Search::reverse);
  EXPECT_THAT(groups_in(found.pareto), ElementsAre(1, 1));
  EXPECT_THAT(found.chosen, ElementsAre(a8w8, a16w16));
}

TEST(Converts, AChainBecomesWideAtZero) {
  const GroupWidths chain{a16w8, a8w8, a16w8};
  const std::vector<GroupEdge> edges{{0, 1, 10}, {1, 2, 10}};
  std::vector<std::vector<Widths>> candidates(3, {a16w8, a8w8});
  EXPECT_EQ(with_fewer_converts(chain, candidates, {1, 1, 1}, edges, 1), chain);
  EXPECT_EQ(with_fewer_converts(chain, candidates, {1, 1, 1}, edges, 0), GroupWidths(3, a16w8));
  candidates[1] = {a8w8};
  EXPECT_EQ(with_fewer_converts(chain, candidates, {1, 1, 1}, edges, 0), chain);
}

double weighted_bits(const GroupWidths& all, const std::vector<double>& multiplications) {
  double sum = 0;
  for (std::size_t group = 0; group < all.size(); ++group) sum += multiplications[group] * all[group].activation.bits;
  return sum;
}

double fewest_by_brute_force(const GroupWidths& start, const std::vector<double>& multiplications,
                             const std::vector<GroupEdge>& edges, double share) {
  double least = std::numeric_limits<double>::max();
  for (unsigned wide = 0; wide < 1U << start.size(); ++wide) {
    GroupWidths all = start;
    for (std::size_t group = 0; group < start.size(); ++group)
      all[group] = (wide >> group & 1U) != 0 ? a16w8 : all[group];
    if (convert_cost(all, edges) <= share * convert_cost(start, edges) + 1e-6)
      least = std::min(least, weighted_bits(all, multiplications));
  }
  return least;
}

TEST(Converts, CostAsFewBitOpsAsBruteForceFinds) {
  constexpr std::size_t count = 9;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Draws draws(seed);
    GroupWidths start;
    std::vector<double> multiplications;
    std::vector<GroupEdge> edges;
    for (std::size_t group = 0; group < count; ++group) {
      start.push_back(draws.below(3) == 0 ? a16w8 : a8w8);
      multiplications.push_back(static_cast<double>(1 + draws.below(100)));
      for (std::size_t left = group == 0 ? 0 : 1 + draws.below(2); left > 0; --left)
        edges.push_back({draws.below(group), group, static_cast<double>(1 + draws.below(50))});
    }
    const double share = 0.2 * (seed % 5);
    const GroupWidths found =
        with_fewer_converts(start, std::vector(count, std::vector{a16w8, a8w8}), multiplications, edges, share);
    EXPECT_EQ(weighted_bits(found, multiplications), fewest_by_brute_force(start, multiplications, edges, share))
        << seed;
    EXPECT_LE(convert_cost(found, edges), share * convert_cost(start, edges) + 1e-6) << seed;
  }
}

}  // namespace
}  // namespace bitwright
