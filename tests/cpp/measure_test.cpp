// The parts that the steps, the searches and the diagnosis measure with, and the back ends beneath them.
#include "bitwright/bitwright.h"
#include "bitwright/graph/fingerprint.h"
#include "bitwright/measure/output_noise.h"
#include "bitwright/measure/sensitivity.h"
#include "support.h"

namespace bitwright {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;

TEST(ActivationCache, GivesBackWhatWentToDiskAndDropsWhatIsBeyondBothBudgets) {
  const auto batch = [](unsigned seed) { return std::vector{Draws(seed).tensor({3, 5}), Tensor::list(Ints{1, 2})}; };
  const std::uint64_t bytes = bytes_in(batch(0));
  ActivationCache cache(bytes, 2 * bytes);
  for (unsigned index = 0; index < 4; ++index) cache.keep({&cache, index}, batch(index));
  for (unsigned index = 0; index < 3; ++index) EXPECT_EQ(cache.find({&cache, index}), batch(index));
  EXPECT_EQ(cache.find({&cache, 3}), std::nullopt);
  EXPECT_EQ(cache.find({nullptr, 0}), std::nullopt);
}

constexpr const char* two_layers =
    "(float[1,64] x, float[64,64] k1, float[64,64] k2) => (float[1,64] y) { h = MatMul(x, k1) y = MatMul(h, k2) }";

double sqnr_db_of(const Model& model, Dataset& data, const Perturbations& perturbations) {
  Sensitivity sensitivity(model, Tasks::plain(model), Samples::all_of(data), {});
  const std::size_t batches = sensitivity.prepare(data.size());
  return quality_of(sensitivity.run(perturbations, 0, batches), Tasks::plain(model)).sqnr_db.value_or(0);
}

TEST(Sensitivity, TheRoundingsOfAPlanLoseWhatTheRuntimeLosesWithIt) {
  const Model model = model_of(two_layers);
  const auto data = dataset_of_stack({{"x", Draws(1).tensor({16, 64})}}, model);
  const Statistics statistics = calibrate(model, *data);
  for (const PrecisionInfo& row : all_precisions) {
    // The kernel for blocks also rounds its input, which no plan says.
    if (!is_quantized(row.precision) || row.has_blocks || !load_target().offers(row.precision)) continue;
    const Plan plan = make_plan(model, with_precision({}, row.precision), load_target(), &statistics);
    const Verdict verdict = verify_model(model, as_new_model(lower(model, plan).model, "b"), data.get());
    EXPECT_NEAR(sqnr_db_of(model, *data, all_roundings(model, plan)),
                verdict.quality.value_or(Quality{}).sqnr_db.value_or(0), 0.5)
        << row.name;
  }
}

Perturbations scaling(const Model& model, float factor) {
  Perturbation perturbation = at_output(model, model[model.nodes()[0]].output());
  perturbation.edit = [factor](std::size_t, std::size_t, const Tensor& tensor) {
    return Tensor(tensor.shape(), transformed(tensor.values<float>(), [&](float value) { return value * factor; }));
  };
  return {perturbation};
}

TEST(Sensitivity, GivesEachSourceItsOwnNoise) {
  const Model model = model_of(two_layers);
  const auto data = dataset_of_stack({{"x", Draws(1).tensor({8, 64})}}, model);
  const Samples samples = Samples::all_of(*data);
  const std::vector sources{scaling(model, 1.1F), scaling(model, 1), scaling(model, 0.7F)};
  EXPECT_THAT(
      output_noises(model, Tasks::plain(model), sources, samples, {{1}, 1e9}, count_macs(model, samples, {}), {}),
      ElementsAre(DoubleNear(0.01, 1e-5), 0, DoubleNear(0.09, 1e-5)));
}

/// It runs on ONNX Runtime, has no profiler, and takes the time that the test gives models with integer products.
class ScriptedBackend : public Backend {
 public:
  static inline std::function<double()> integer_seconds;

  explicit ScriptedBackend(const Context& context) : real_(backend_for(load_target(), context)) {}
  Machine machine() const override { return {"scripted", "none", "none"}; }
  std::shared_ptr<Executable> load(const Model& model, const LoadOptions& options) const override {
    const bool has_integers =
        std::ranges::any_of(operators_of(model), [](const std::string& op) { return op.ends_with("QuantizeLinear"); });
    return std::make_shared<Timed>(real_->load(model, {.is_input = options.is_input}),
                                   has_integers ? integer_seconds() : 1);
  }

 private:
  class Timed : public Executable {
   public:
    Timed(std::shared_ptr<Executable> real, double seconds) : real_(std::move(real)), seconds_(seconds) {}
    std::vector<Tensor> run(const Feeds& feeds) const override { return real_->run(feeds); }
    double time(const Feeds& /*feeds*/) const override { return seconds_; }

   private:
    std::shared_ptr<Executable> real_;
    double seconds_;
  };

  std::unique_ptr<Backend> real_;
};

TuneResult tuned_where_integers_take(std::function<double()> seconds, const std::string& graph = two_layers) {
  register_backend("scripted", [](const Target&, const Context& context) -> std::unique_ptr<Backend> {
    return std::make_unique<ScriptedBackend>(context);
  });
  ScriptedBackend::integer_seconds = std::move(seconds);
  const Model model = model_of(graph);
  Shape stack = model.inputs()[0].type.fixed_shape().value_or(Shape{1});
  stack[0] = 32;
  TuneOptions options{.goals = {{Goal::Kind::min_sqnr, 20}}};
  options.recipe.target.backend = "scripted";
  return tune(model, *dataset_of_stack({{"x", Draws(1).tensor(stack)}}, model), nullptr, options);
}

bool runs_integers(const QuantizeResult& result) {
  return std::ranges::any_of(result.layers, computes_in_integers, &NodeReport::precision);
}

TEST(Backends, DecideBySpeedWhetherIntegersAreChosen) {
  const TuneResult faster = tuned_where_integers_take([] { return 0.5; });
  EXPECT_TRUE(runs_integers(faster));
  EXPECT_EQ(faster.verdict.speed.value_or(Speed{}).speedup(), 2);
  EXPECT_EQ(faster.verdict.runtime, "scripted");
  const TuneResult slower = tuned_where_integers_take([] { return 1.1; });
  EXPECT_FALSE(runs_integers(slower));
  EXPECT_TRUE(slower.goal_met);
}

TEST(Backends, ALastLayerLeavesTheOutputUnroundedOnlyWhereThatCostsLittleTime) {
  const auto last_precision = [](int outputs) {
    const std::string graph = fmt::format(
        "(float[1,128,2,2] x, float[64,128,1,1] k1, float[{0},64,1,1] k2) => (float[1,{0},2,2] y) "
        "{{ h = Conv(x, k1) y = Conv(h, k2) }}",
        outputs);
    const TuneResult result = tuned_where_integers_take([] { return 0.5; }, graph);
    EXPECT_EQ(result.layers.at(0).precision, Precision::w8a8);
    return result.layers.at(1).precision;
  };
  EXPECT_TRUE(runs_as_float(last_precision(1)));
  EXPECT_EQ(last_precision(64), Precision::w8a8);
}

TEST(Backends, ASearchGoesOnAfterARefusalAndNotAfterABug) {
  const TuneResult refused = tuned_where_integers_take([]() -> double { throw Refused("no integers here"); });
  EXPECT_FALSE(runs_integers(refused));
  EXPECT_TRUE(refused.goal_met);
  EXPECT_THROW(tuned_where_integers_take([]() -> double { throw std::out_of_range("a bug"); }), std::out_of_range);
}

TEST(Backends, AnUnknownOneIsNamedWithTheChoices) {
  Target target = load_target();
  target.backend = "abacus";
  EXPECT_REFUSAL(backend_for(target, {}), "'abacus'; use one of .*'onnxruntime'");
}

}  // namespace
}  // namespace bitwright
