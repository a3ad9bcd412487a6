// Goals, their confidence intervals, and a metric in C++.
#include "bitwright/bitwright.h"
#include "support.h"

namespace bitwright {
namespace {

/// How often the interval holds `truth`, over many draws of that many batches.
double coverage(const Goal& goal, double truth, std::size_t batches, const std::function<BatchScore(Draws&)>& draw) {
  constexpr int rounds = 600;
  Draws draws(3);
  int covered = 0;
  for (int round = 0; round < rounds; ++round) {
    std::vector<BatchScore> scores(batches);
    std::ranges::generate(scores, [&] { return draw(draws); });
    const auto [low, high] =
        judge_goals({goal}, quality_of(scores, {{"y"}}), {}).at(0).interval.value_or(std::pair{1, 0});
    covered += low <= truth && truth <= high ? 1 : 0;
  }
  return static_cast<double>(covered) / rounds;
}

TEST(Intervals, OfTheSqnrHoldTheTruthAsOftenAsTheySay) {
  const auto draw = [](Draws& draws) {
    const std::vector<float> signal = draws.normal(16);
    std::vector<float> noisy = draws.normal(16);
    std::ranges::transform(signal, noisy, noisy.begin(), [](float exact, float noise) { return exact + noise / 100; });
    return score_batch({Tensor::list(signal)}, {Tensor::list(noisy)}, {});
  };
  for (const std::size_t batches : {3, 8, 40})
    EXPECT_NEAR(coverage({Goal::Kind::min_sqnr}, 40, batches, draw), 0.95, 0.03);
  EXPECT_NEAR(coverage({Goal::Kind::min_cosine}, 1 - 0.5e-4 * 15 / 16, 8, draw), 0.95, 0.04);
}

TEST(Intervals, OfSharesAllowForRowsThatGoTogether) {
  const auto draw = [](Draws& draws) {
    const Tensor right = Tensor::list(Ints(20, 1));
    return score_batch({right}, {draws.below(10) == 0 ? Tensor::list(Ints(20, 0)) : right}, {.labels = right});
  };
  EXPECT_NEAR(coverage({Goal::Kind::min_agreement}, 0.9, 60, draw), 0.95, 0.04);
  EXPECT_NEAR(coverage({Goal::Kind::max_drop}, 0.1, 60, draw), 0.95, 0.04);
}

TEST(Tune, TakesAFunctionAsItsMetric) {
  const Model model = model_of(
      "(float[1,32] x, float[32,32] k1, float[32,32] k2) => (float[1,32] y) { a = MatMul(x, k1)  y = MatMul(a, k2) }");
  const auto data = dataset_of_stack({{"x", Draws(1).tensor({12, 32})}}, model);
  TuneOptions options;
  options.goals = {{Goal::Kind::min_score, 3200}};
  options.minimize = Aim::size;
  options.candidates = {"w8", "fp16"};
  options.metric = {[](const Path& file, Monitor&) { return static_cast<double>(std::filesystem::file_size(file)); },
                    "size"};
  const TuneResult result = tune(model, *data, nullptr, options);
  EXPECT_TRUE(result.goal_met);
  EXPECT_NE(result.layers.at(0).precision, result.layers.at(1).precision);

  options.metric.score = [](const Path&, Monitor&) -> double { throw std::range_error("mine"); };
  EXPECT_REFUSAL(tune(model, *data, nullptr, options), "the metric 'size' failed: mine");
}

}  // namespace
}  // namespace bitwright
