#include "bitwright/onnx/check.h"
#include "bitwright/onnx/upgrade.h"
#include "support.h"

namespace bitwright {
namespace {

using testing::ElementsAre;

void expect_same_results(const Model& before, const Model& after) {
  EXPECT_EQ(checker_complaint(after), std::nullopt);
  EXPECT_THAT(results_of(after), testing::Pointwise(testing::FloatNear(2e-4F), results_of(before)));
}

/// The operators that are left, once the results have been seen to stay.
std::vector<std::string> simplified(const std::string& graph) {
  const Model before = model_of(graph);
  const Model after = simplify(before);
  expect_same_results(before, after);
  return operators_of(after);
}

std::string with_batch_norm(std::string_view inputs, std::string_view output_shape, std::string_view body) {
  return fmt::format("({}, float[4] kg, float[4] kb, float[4] km, float[4] kv) => (float[{}] y) {{ {} }}", inputs,
                     output_shape, body);
}

TEST(FoldBatchNorm, GoesIntoEveryKindOfLayer) {
  const std::string norm = " y = BatchNormalization<epsilon=0.1>(c, kg, kb, km, kv)";
  EXPECT_THAT(simplified(with_batch_norm("float[1,2,3,3] x, float[4,2,2,2] kw, float[4] kc", "1,4,2,2",
                                         "c = Conv(x, kw, kc)" + norm)),
              ElementsAre("Conv"));
  EXPECT_THAT(simplified(with_batch_norm("float[1,6,3] x, float[6,2,2] kw", "1,4,4",
                                         "c = ConvTranspose<group=2>(x, kw)" + norm)),
              ElementsAre("ConvTranspose"));
  EXPECT_THAT(simplified(with_batch_norm("float[2,3] x, float[4,3] kw, float[1] kc", "2,4",
                                         "c = Gemm<transB=1, alpha=2.0, beta=0.5>(x, kw, kc)" + norm)),
              ElementsAre("Gemm"));
}

TEST(FoldBatchNorm, LeavesALayerWithASecondReader) {
  EXPECT_THAT(simplified(with_batch_norm("float[1,2,3] x, float[4,2,1] kw", "1,4,3",
                                         "c = Conv(x, kw) n = BatchNormalization(c, kg, kb, km, kv) y = Mul(n, c)")),
              ElementsAre("Conv", "BatchNormalization", "Mul"));
}

TEST(FoldBatchNorm, LeavesAMatMulWhoseChannelsAreOnAnotherAxis) {
  EXPECT_THAT(simplified(with_batch_norm("float[1,4,4] x, float[4,4] kw", "1,4,4",
                                         "c = MatMul(x, kw) y = BatchNormalization(c, kg, kb, km, kv)")),
              ElementsAre("MatMul", "BatchNormalization"));
}

TEST(FoldBatchNorm, KeepsASharedWeightForItsOtherReader) {
  EXPECT_THAT(
      simplified(with_batch_norm(
          "float[1,2,3] x, float[4,2,1] kw", "1,4,3",
          "c = Conv(x, kw) n = BatchNormalization(c, kg, kb, km, kv) r = Relu(x) d = Conv(r, kw) y = Mul(n, d)")),
      ElementsAre("Conv", "Relu", "Conv", "Mul"));
}

TEST(FoldBiasAdd, TakesOnlyAConstantThatRunsAlongTheChannels) {
  const auto adding = [](std::string_view shape) {
    return simplified(
        fmt::format("(float[1,2,4,4] x, float[4,2,1,1] kw, float[{}] kb) => (float[1,4,4,4] y) {{ c = Conv(x, kw) y = "
                    "Add(kb, c) }}",
                    shape));
  };
  EXPECT_THAT(adding("4,1,1"), ElementsAre("Conv"));
  EXPECT_THAT(adding("1"), ElementsAre("Conv"));
  EXPECT_THAT(adding("4"), ElementsAre("Conv", "Add"));
}

TEST(FoldBiasAdd, MakesAGemmOnlyOfMatrices) {
  EXPECT_THAT(
      simplified("(float[2,3] x, float[3,4] kw, float[4] kb) => (float[2,4] y) { m = MatMul(x, kw) y = Add(m, kb) }"),
      ElementsAre("Gemm"));
  EXPECT_THAT(
      simplified(
          "(float[2,2,3] x, float[3,4] kw, float[4] kb) => (float[2,2,4] y) { m = MatMul(x, kw) y = Add(m, kb) }"),
      ElementsAre("MatMul", "Add"));
  EXPECT_THAT(
      simplified(
          "(float[2,3] x, float[3,4] kw, float[1,1,4] kb) => (float[1,2,4] y) { m = MatMul(x, kw) y = Add(m, kb) }"),
      ElementsAre("MatMul", "Add"));
}

TEST(FoldConstants, ComputesWeightsAndDropsDeadCode) {
  EXPECT_THAT(simplified(R"((float[2,3] x, float[4,3] kw) => (float[2,4] y) {
      t = Transpose(kw)  w = Neg(t)  dead = Tanh(x)  i = Identity(x)  d = Dropout(i)  y = MatMul(d, w) })"),
              ElementsAre("MatMul"));
}

TEST(FoldConstants, DoesNotGrowTheFile) {
  EXPECT_THAT(simplified(R"((float[1] x, float[100,1] ka, float[1,100] kb) => (float[100,100] y) {
      outer = Mul(ka, kb)  y = Add(x, outer) })"),
              ElementsAre("Mul", "Add"));
}

TEST(FoldConstants, LeavesRandomValuesRandom) {
  const Model model = model_of("(float[2] x) => (float[2] y) { r = RandomNormal<shape=[2]>() y = Add(x, r) }");
  EXPECT_THAT(operators_of(simplify(model)), ElementsAre("RandomNormal", "Add"));
}

TEST(Simplify, KeepsOutputsThatAreInputsOrConstants) {
  EXPECT_THAT(simplified("(float[2] x, float[2] kc) => (float[2] a, float[2] b, float[2] c) { a = Identity(x) b = "
                         "Identity(a) c = Neg(kc) }"),
              ElementsAre("Identity", "Identity"));
}

TEST(UpgradeOpset, KeepsResults) {
  const std::vector<std::pair<int, std::string>> cases{
      {7, "(float[1,1,2,3] x) => (float[1,1,4,6] y) { y = Upsample<mode=\"linear\", scales=[1.0,1.0,2.0,2.0]>(x) }"},
      {9, "(float[1,1,2,3] x) => (float[1,1,4,6] y) <float[4] s = {1,1,2,2}> { y = Upsample(x, s) }"},
      {10, "(float[1,1,2,3] x) => (float[1,1,4,6] y) <float[4] s = {1,1,2,2}> { y = Resize<mode=\"linear\">(x, s) }"},
      {10, "(float[1,1,5,5] x) => (float[1,1,6,7] y) <float[4] s = {1,1,1.3,1.5}> { y = Resize(x, s) }"},
      {10, "(float[1,1,5,5] x) => (float[1,1,3,4] y) <float[4] s = {1,1,0.6,0.9}> { y = Resize(x, s) }"},
      {11, "(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }"},
      {11, "(float[2,3,4] x) => (float[2,3,4] y) { y = Hardmax<axis=1>(x) }"},
      {9, "(float[2,3] x) => (float[2,3] y) { y = LogSoftmax(x) }"},
      {9,
       "(float[2,6] x) => (float[2,5] y) { s = Slice<starts=[1], ends=[4], axes=[1]>(x) y = Pad<pads=[0,1,0,1], "
       "value=2.0>(s) }"},
      {9, "(float[2,6] x) => (float[2,2] y) { c = Clip<min=-0.5>(x) y, i = TopK<k=2>(c) }"},
      {11,
       "(float[2,6] x) => (float[2] y) { a, b = Split<axis=1, split=[2,4]>(x) u = Unsqueeze<axes=[0]>(b) r = "
       "ReduceSum<axes=[2]>(u) y = Squeeze<axes=[0,2]>(r) }"},
  };
  for (const auto& [opset, graph] : cases) {
    SCOPED_TRACE(graph);
    const Model before = model_of(graph, opset);
    Model after = before;
    upgrade_opset(after);
    EXPECT_EQ(after.opset(), 13);
    expect_same_results(before, after);
  }
}

TEST(UpgradeOpset, KeepsResultsUpToTheNewest) {
  for (const auto* graph :
       {"(float[2,6] x) => (float[2,1] y) { a, b = Split<axis=1>(x) m = ReduceMean<axes=[1]>(a) n = "
        "ReduceMax<axes=[1]>(b) y = Sub(m, n) }",
        "(float[1,1,3,3] x, float[1,2,2,2] g) => (float[1,1,2,2] y) { y = GridSample<mode=\"bicubic\">(x, g) }",
        "(float[1,4,2,1] x) => (float[1,4,2,2] y) { y = DFT(x) }"}) {
    const Model before = model_of(graph);
    Model after = before;
    upgrade_opset(after, newest_upgrade_opset);
    expect_same_results(before, after);
  }
}

TEST(UpgradeOpset, KeepsAResizeThatRoundsBothWays) {
  const Model before =
      model_of("(float[1,1,5,5] x) => (float[1,1,3,7] y) <float[4] s = {1,1,0.6,1.5}> { y = Resize(x, s) }", 10);
  Model after = before;
  upgrade_opset(after, 13);
  expect_same_results(before, after);
}

}  // namespace
}  // namespace bitwright
