#include "bitwright/observe/observers.h"

#include "bitwright/core/convert.h"
#include "bitwright/observe/tapping.h"
#include "support.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using Heard = std::map<std::string, std::vector<float>>;

Heard listen(const std::string& graph, const std::vector<Feeds>& runs) {
  Model model = model_of(graph);
  const std::vector<ObservedValue> values = values_to_calibrate(model);
  insert_taps(model, values);
  Heard heard;
  const Session session(Runtime(), model, {.listener = [&](std::size_t tap, const Tensor& tensor) {
                          std::ranges::copy(to_vector<float>(tensor), back_inserter(heard[values[tap].key]));
                        }});
  for (const Feeds& feeds : runs) session.run(feeds);
  return heard;
}

Tensor pair_of(float first, float second) { return Tensor::list(std::vector{first, second}); }

constexpr const char* arithmetic =
    "(float[2] x, float[2] y) => (float[2] out) { p = Add(x, y) z = Sub(x, y) out = Mul(p, z) }";

TEST(Observers, AccumulateAcrossRuns) {
  Heard heard = listen(arithmetic, {{{"x", pair_of(0.4F, 0.3F)}, {"y", pair_of(0.7F, 0.5F)}},
                                    {{"x", pair_of(0.1F, 0.9F)}, {"y", pair_of(1.1F, 1.9F)}}});
  EXPECT_THAT(heard["p"], testing::Pointwise(FloatNear(1e-6F), std::vector{1.1F, 0.8F, 1.2F, 2.8F}));
  EXPECT_THAT(heard["z"], testing::Pointwise(FloatNear(1e-6F), std::vector{-0.3F, -0.2F, -1.0F, -1.0F}));
  EXPECT_THAT(heard["x"], ElementsAre(0.4F, 0.3F, 0.1F, 0.9F));
}

TEST(Observers, AreInsertedOnceAndKeepOutputNames) {
  Model model = model_of(arithmetic);
  insert_taps(model, values_to_calibrate(model));
  const auto once = operators_of(model);
  insert_taps(model, values_to_calibrate(model));
  EXPECT_EQ(std::ranges::count(once, "Tap"), 5);
  EXPECT_EQ(operators_of(model), once);
  EXPECT_EQ(model.outputs()[0].name, "out");
}

TEST(Observers, BesideConvolutionsFireAsSoonAsTheyCan) {
  const Model model = model_of(R"((float[1,16,6,6] x, float[16,16,1,1] k) => (float[1,6,6,16] y, float[1,16,6,6] z) {
      a = Conv(x, k)  b = Conv(a, k)  c = Add(a, b)  d = Conv(c, k)  e = Transpose<perm=[0,3,2,1]>(d)
      y = Transpose<perm=[0,2,1,3]>(e)  z = Conv(d, k) })");
  std::vector<std::size_t> order;
  const TappedModel tapped = Tapping(model).apply(model, 1, {});
  Session(Runtime(), tapped.model, {.listener = [&](std::size_t tap, const Tensor&) { order.push_back(tap); }})
      .run(feeds_of(model));
  ASSERT_EQ(order.size(), tapped.taps.size());
  EXPECT_THAT(std::vector(order.begin(), order.begin() + 5), ElementsAre(0, 1, 2, 3, 4));
}

TEST(Observers, AreSilentInAnUntakenBranch) {
  const Heard heard = listen(R"((float[2] x, bool c) => (float[2] y) {
      [pick] y = If(c) <then_branch = a () => (float[2] t) { t = Neg(x) }, else_branch = b () => (float[2] t) { t = Abs(x) }> })",
                             {{{"x", pair_of(1, -2)}, {"c", convert(Tensor::scalar(1), ElemType::boolean)}}});
  EXPECT_EQ(heard, (Heard{{"x", {1, -2}}, {"pick/then_branch/t", {-1, 2}}}));
}

TEST(Observers, FireOncePerIteration) {
  Heard heard = listen(R"((float[2] x, int64 n) => (float[2] y) {
      [repeat] y = Loop(n, "", x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] twice) {
        on = Identity(go)  twice = Add(v, v) }> })",
                       {{{"x", pair_of(1, 3)}, {"n", Tensor::scalar(std::int64_t{3})}}});
  EXPECT_THAT(heard["repeat/body/twice"], ElementsAre(2, 6, 4, 12, 8, 24));
}

/// Returns the statistics of the product, where each batch has these values of `x`.
Extent settled_product(const std::function<Tensor(std::size_t)>& x_at, int threads = 2) {
  constexpr std::size_t count = 400;
  const auto next = [&, position = std::size_t{0}]() mutable {
    return position < count ? std::optional(Batch{{{"x", x_at(position++)}, {"y", pair_of(0, 0)}}}) : std::nullopt;
  };
  const Statistics statistics = collect_statistics(model_of(arithmetic), {next, count},
                                                   {.histograms = false, .least_batches = 64}, {.threads = threads});
  return statistics.tensors.at("out").whole;
}

TEST(Settling, StopsEarlyButStillRunsALoudSample) {
  const auto x_at = [](std::size_t i) { return pair_of(i == 333 ? 9 : 1 + static_cast<float>(i % 5) / 8, -1); };
  const Extent seen = settled_product(x_at);
  EXPECT_EQ(seen.count, 2 * 65);
  EXPECT_EQ(seen.range.value_or(Range{}).max, 81);
  EXPECT_EQ(settled_product(x_at, 1), seen);
}

TEST(Settling, GoesOnWhileTheRangesGrow) {
  // Every other batch is like the one before it, and would be left out once the ranges had settled.
  const auto x_at = [](std::size_t i) { return pair_of(static_cast<float>(i - i % 2 + 1), 0); };
  EXPECT_EQ(settled_product(x_at).count, 2 * 400);
}

}  // namespace
}  // namespace bitwright
