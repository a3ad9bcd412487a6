#include "rewriting.h"

namespace bitwright {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;

Names names_of(const std::vector<Pass>& passes) {
  Names names;
  for (const Pass& pass : passes) names.push_back(pass.name);
  return names;
}

Pass swapping(const std::string& from, const std::string& to) {
  return {from + "-to-" + to, "", at_each({from}, [to](const Rewriter& rewriter, NodeId id) -> Rewrite {
            Change change(rewriter.model());
            change.replace(rewriter.model()[id].output(), change.add(to, rewriter.model()[id].inputs, {}, id));
            return change;
          })};
}

TEST(Driver, RefusesToRewriteUnderAPlanThatWasFittedToTheWeights) {
  Model model;
  Plan plan;
  plan.add({.kind = Quantizer::Kind::weight, .codes = Tensor::scalar(std::int8_t{1})});
  EXPECT_THAT([&] { rewrite(model, plan, enabled_passes({}), {}, Runtime()); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("rewrite before refining")));
}

TEST(Schedule, KeepsEveryConstraint) {
  const std::vector<ScheduledPass> all = schedule({});
  const auto position = [&](const std::string& name) {
    return std::ranges::find(all, name, [](const ScheduledPass& entry) { return entry.pass.name; }) - all.begin();
  };
  for (const auto& [pass, enabled] : all) {
    for (const std::string& later : pass.before) EXPECT_LT(position(pass.name), position(later)) << pass.name;
    for (const std::string& earlier : pass.after)
      EXPECT_TRUE(earlier == "*" || position(earlier) < position(pass.name)) << pass.name;
  }
  EXPECT_EQ(all.front().pass.name, "remove-dead-code");
  EXPECT_EQ(all.back().pass.name, "make-ports-integer");
}

TEST(Schedule, GroupsAndSwitchesChooseThePasses) {
  EXPECT_THAT(names_of(enabled_passes({.group = "scaled"})), Contains("make-asymmetric"));
  EXPECT_THAT(names_of(enabled_passes({.group = "power-of-two"})), Not(Contains("make-asymmetric")));
  EXPECT_THAT(names_of(enabled_passes({}, {.enable = {"fold-pad"}, .disable = {"all"}})), ElementsAre("fold-pad"));
  EXPECT_REFUSAL(schedule({}, {.disable = {"fold-pads"}}), "--disable.*'fold-pad'");
}

TEST(Schedule, RivalsNeverRunTogether) {
  EXPECT_THAT(names_of(enabled_passes({}, {.enable = {"copy-shared-constants"}})),
              Not(Contains("merge-duplicate-constants")));
  EXPECT_REFUSAL(schedule({}, {.enable = {"absorb-transposes", "make-transposes-explicit"}}), "undo each other");
}

TEST(Schedule, NamesACycle) {
  Pass first = swapping("Sin", "Cos");
  first.before = {"fold-pad"};
  first.after = {"crop-kernels"};
  EXPECT_REFUSAL(schedule({}, {.custom = {first}}),
                 "cycle, 'fold-pad' before 'crop-kernels' before 'Sin-to-Cos' before 'fold-pad'");
}

TEST(Driver, RunsAUsersPassAmongTheOthers) {
  const Model model = model_of("(float[2] x) => (float[2] y) { a = Sin(x) y = Tanh(a) }");
  EXPECT_THAT(operators_of(optimize(model, {.rewrites = {.custom = {swapping("Sin", "Identity")}}}).model),
              ElementsAre("Tanh"));
}

TEST(Driver, NamesThePassesThatNeverSettle) {
  const Model model = model_of("(float[2] x) => (float[2] y) { y = Sin(x) }");
  EXPECT_REFUSAL(optimize(model, {.rewrites = {.custom = {swapping("Sin", "Cos"), swapping("Cos", "Sin")}}}),
                 "'Cos-to-Sin', 'Sin-to-Cos' still change");
}

}  // namespace
}  // namespace bitwright
