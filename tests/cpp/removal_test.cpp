#include "rewriting.h"

namespace bitwright {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;

/// Doubles the scale of one value, for its writer and its readers.
Setting with_coarser(const std::string& name) {
  return {.tamper = [name](Graphed& graph) {
    Quantizer coarser{.encoding = graph.written(name)};
    coarser.encoding.scales.at(0) *= 2;
    const QuantizerId id = graph.plan.values[graph.value(name)] = graph.plan.add(coarser);
    for (const Use use : graph.model[graph.value(name)].uses) graph.plan.uses[use] = id;
  }};
}

constexpr auto no_ops = R"((float[2,3] x) => (float[2,3] y) <int64[2] s = {2,-1}> {
    a = Tanh(x)  i = Identity(a)  t = Transpose<perm=[0,1]>(i)  r = Reshape(t, s)  y = Sigmoid(r) })";

TEST(RemoveNoOps, RemovesEachKind) {
  EXPECT_THAT(on_float({"remove-no-ops"}, no_ops).ops(), ElementsAre("Tanh", "Sigmoid"));
}

TEST(RemoveNoOps, DeletesTheirRecords) {
  const Outcome outcome = on_planned({"remove-no-ops"}, no_ops);
  EXPECT_THAT(outcome.ops(), ElementsAre("Tanh", "Sigmoid"));
  EXPECT_EQ(outcome.read("Sigmoid"), outcome.before.written("a"));
  EXPECT_EQ(outcome.plan.uses.size(), 2);
  EXPECT_EQ(outcome.plan.values.size(), 2);
}

TEST(RemoveNoOps, KeepsANodeThatRequantizes) {
  const Outcome outcome =
      on_planned({"remove-no-ops"}, "(float[2,3] x) => (float[2,3] y) { a = Tanh(x) i = Identity(a) y = Sigmoid(i) }",
                 with_coarser("i"));
  EXPECT_THAT(outcome.ops(), ElementsAre("Tanh", "Identity", "Sigmoid"));
  EXPECT_THAT(outcome.declined(), ContainsRegex("encoded differently"));
}

TEST(RemoveNoOps, LeavesATransposeOfASquare) {
  expect_near_miss({"remove-no-ops"}, "(float[3,3] x) => (float[3,3] y) { y = Transpose(x) }", "");
}

TEST(RemoveNoOps, DoesNotTrustTheUsersSymbols) {
  const Model model =
      model_of("(float[n,n] x, float[n,n] z) => (float[n,n] y) { s = Shape(z) r = Reshape(x, s) y = Tanh(r) }");
  EXPECT_THAT(operators_of(simplify(model)), ElementsAre("Shape", "Reshape", "Tanh"));
}

TEST(RemoveNeutralOperators, KeepsThoseThatBroadcast) {
  EXPECT_THAT(
      on_float({"remove-neutral-operators"},
               R"((float[1,3] x) => (float[2,3] y) <float one = {1}, float[2,1] zeros = {0,0}, int64[4] p = {0,0,0,0}> {
      m = Mul(one, x)  c = Cast<to=1>(m)  d = Pad(c, p)  j = Concat<axis=0>(d)  v = Div(one, j)  y = Add(v, zeros) })")
          .ops(),
      ElementsAre("Div", "Add"));
}

std::string sliced(std::string_view start, std::string_view end, std::string_view step) {
  return fmt::format(
      R"((float[2,6] x) => (float[?,?] y) <int64[1] s = {{{}}}, int64[1] e = {{{}}}, int64[1] a = {{1}}, int64[1] p = {{{}}}> {{
      t = Tanh(x)  c = Slice(t, s, e, a, p)  y = Sigmoid(c) }})",
      start, end, step);
}

TEST(RemoveWholeSlices, RemovesASliceWithItsRecords) {
  EXPECT_THAT(on_float({"remove-whole-slices"}, sliced("-6", "99", "1")).ops(), ElementsAre("Tanh", "Sigmoid"));
  const Outcome outcome = on_planned({"remove-whole-slices"}, sliced("0", "6", "1"));
  EXPECT_EQ(outcome.read("Sigmoid"), outcome.before.written("t"));
  EXPECT_EQ(outcome.plan.uses.size(), 2);
}

TEST(RemoveWholeSlices, ReshapesWhereTheRankChanges) {
  const Outcome outcome = on_planned({"remove-whole-slices"},
                                     "(float[2,1,3] x) => (float[2,3] y) <int64 i = {0}> { y = Gather<axis=1>(x, i) }");
  EXPECT_THAT(outcome.ops(), ElementsAre("Reshape"));
  EXPECT_EQ(outcome.read("Reshape"), outcome.before.read("Gather"));
  EXPECT_EQ(outcome.written("y"), outcome.before.written("y"));
}

TEST(RemoveWholeSlices, LeavesAReversalAndAPart) {
  expect_near_miss({"remove-whole-slices"}, sliced("-1", "-99", "-1"), "backwards");
  expect_near_miss({"remove-whole-slices"}, sliced("0", "-1", "1"), "");
  expect_near_miss({"remove-whole-slices"}, sliced("0", "6", "2"), "");
}

TEST(MergeSlices, JoinsOnlyDifferentAxes) {
  const auto two = [](int axis) {
    return fmt::format(
        "(float[4,6] x) => (float[?,?] y) {{ a = Slice<starts=[1], ends=[4], axes=[1]>(x) y = Slice<starts=[1], "
        "ends=[3], axes=[{}]>(a) }}",
        axis);
  };
  EXPECT_THAT(on_float({"merge-slices"}, two(0), {.opset = 9}).ops(), ElementsAre("Slice"));
  expect_near_miss({"merge-slices"}, two(1), "", {.opset = 9});
}

constexpr auto twins = R"((float[2,4] x) => (float[2,2] y) {
    a = Tanh(x)  a0, a1 = Split<axis=1>(a)  b = Tanh(x)  b0, b1 = Split<axis=1>(b)  y = Sub(a0, b1) })";

TEST(MergeDuplicateNodes, KeepsTheFirstChainAndTheOutputIndices) {
  EXPECT_THAT(on_float({"merge-duplicate-nodes"}, twins).ops(), ElementsAre("Tanh", "Split", "Sub"));
  const Outcome outcome = on_planned({"merge-duplicate-nodes"}, twins);
  EXPECT_THAT(outcome.ops(), ElementsAre("Tanh", "Split", "Sub"));
  EXPECT_EQ(outcome.read("Sub", 1), outcome.written("a1"));
  EXPECT_EQ(outcome.plan.uses.size(), 4);
}

TEST(MergeDuplicateNodes, LeavesTwinsThatDiffer) {
  EXPECT_THAT(on_planned({"merge-duplicate-nodes"}, twins, with_coarser("b")).declined(),
              ContainsRegex("quantized differently"));
  expect_near_miss(
      {"merge-duplicate-nodes"},
      "(float[4] x) => (float[4] y) { a = LeakyRelu<alpha=0.1>(x) b = LeakyRelu<alpha=0.2>(x) y = Add(a, b) }", "");
  expect_near_miss({"merge-duplicate-nodes"},
                   "(float[4] x) => (float[4] y) { a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }", "",
                   {.runs = false});
}

TEST(MergeDuplicateConstants, KeepsEachReadersRecord) {
  const Outcome outcome = on_planned(
      {"merge-duplicate-constants"},
      R"((float[2,2] x) => (float[2,2] y) <float[2,2] a = {1,2,3,4}, float[2,2] b = {1,2,3,4}, float[4] c = {1,2,3,4}> {
      m = MatMul(x, a)  y = Mul(m, b) })");
  EXPECT_EQ(outcome.model[outcome.node("MatMul")].input(1), outcome.model[outcome.node("Mul")].input(1));
  EXPECT_EQ(outcome.read("MatMul", 1), outcome.before.read("MatMul", 1));
  EXPECT_EQ(outcome.read("Mul", 1), outcome.before.read("Mul", 1));
}

TEST(CopySharedConstants, GivesEachUseACopyAndItsRecord) {
  const std::string graph = "(float[2,2] x, float[2,2] kw) => (float[2,2] y) { m = MatMul(x, kw) y = Mul(m, kw) }";
  const Outcome floats = on_float({"copy-shared-constants"}, graph);
  EXPECT_NE(floats.model[floats.node("MatMul")].input(1), floats.model[floats.node("Mul")].input(1));
  const Outcome outcome = on_planned({"copy-shared-constants"}, graph);
  EXPECT_EQ(outcome.log.changes.size(), 1);
  EXPECT_EQ(outcome.read("MatMul", 1), outcome.before.read("MatMul", 1));
  EXPECT_EQ(outcome.read("Mul", 1), outcome.before.read("Mul", 1));
  expect_near_miss({"copy-shared-constants"},
                   "(float[2,2] x, float[2,2] kw) => (float[2,2] y) { m = MatMul(x, kw) y = Mul(m, x) }", "");
}

TEST(InlineConstantIf, TakesTheBranchThatAShapeDecides) {
  const auto choosing = [](std::string_view rows) {
    return fmt::format(R"((float[{},3] x) => (float[?,3] y) <int64 zero = {{0}}, int64 two = {{2}}> {{
        s = Shape(x)  n = Gather(s, zero)  c = Equal(n, two)
        y = If(c) <then_branch = t () => (float[?,3] a) <float k = {{3}}> {{ a = Mul(x, k) }}, else_branch = e () => (float[?,3] b) {{ b = Neg(x) }}> }})",
                       rows);
  };
  EXPECT_THAT(on_float({"inline-constant-if"}, choosing("2")).ops(), ElementsAre("Mul"));
  EXPECT_THAT(on_float({"inline-constant-if"}, choosing("5")).ops(), ElementsAre("Neg"));
  expect_near_miss({"inline-constant-if"}, choosing("n"), "", {.runs = false});
}

TEST(FoldShapes, ComputesOnlyTheFixedDimensions) {
  const Model model =
      model_of(R"((float[n,6] x) => (int64 rows, int64 half) <int64 zero = {0}, int64 one = {1}, int64 two = {2}> {
      s = Shape(x)  rows = Gather(s, zero)  c = Gather(s, one)  half = Div(c, two) })");
  const Model folded = simplify(model);
  EXPECT_THAT(operators_of(folded), ElementsAre("Shape", "Gather"));
  EXPECT_EQ(integers_of(folded, folded.outputs()[1].value), Ints{3});
}

TEST(FoldReshapeTargets, CopiesSymbolicDimensions) {
  const auto target_of = [](std::string_view order) {
    const Model model = simplify(
        model_of(fmt::format(R"((float[b,t,6] x) => (float[?,?,?,?] y) <int64[2] i = {{{}}}, int64[2] rest = {{2,3}}> {{
        s = Shape(x)  g = Gather(s, i)  c = Concat<axis=0>(g, rest)  y = Reshape(x, c) }})",
                             order)));
    return integers_of(model, model[model.nodes().back()].input(1));
  };
  EXPECT_EQ(target_of("0,1"), (Ints{0, 0, 2, 3}));
  EXPECT_EQ(target_of("1,0"), std::nullopt);
}

}  // namespace
}  // namespace bitwright
