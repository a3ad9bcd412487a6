// Quantizer groups, and the candidates that each can take.
#include <unordered_set>

#include "bitwright/bitwright.h"
#include "bitwright/measure/cost_model.h"
#include "bitwright/search/mixed_precision_greedy/candidates.h"
#include "support.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using testing::Pair;

Target default_config() {
  return parse_target(R"({
    "defaults": {"ops": {"is_output_quantized": "True"}, "params": {"is_quantized": "True", "is_symmetric": "True"}},
    "params": {"bias": {"is_quantized": "False"}}, "op_type": {}, "supergroups": [{"op_list": ["Conv", "Relu"]}],
    "model_input": {"is_input_quantized": "True"}, "model_output": {}})");
}

Model model_with_weights(const std::string& outputs, const std::string& body) {
  return model_of(fmt::format(
      "(float[1,2,4,4] x, float[2,2,1,1] k1, float[2,2,1,1] k2, float[2,2,1,1] k3, float[8,3] kf, float[32,3] kg) => "
      "({}) {{ {} }}",
      outputs, body));
}

PortablePlan plan_of(const Model& model, const Target& target = default_config(), const Mapping& mapping = {}) {
  const Statistics statistics = calibrate(model, *dataset_of({feeds_of(model)}, model));
  return plan_model(model, &statistics, {.precision = Precision::w8a8, .mapping = mapping, .target = target});
}

std::string groups_of(const std::string& outputs, const std::string& body) {
  const Model model = model_with_weights(outputs, body);
  const PlanGroups found(model, plan_of(model), default_config());
  EXPECT_EQ(inspect(model, default_config()).groups, found.groups());
  std::string text;
  for (const QuantizerGroup& group : found.groups()) text += to_string(group);
  return text;
}

constexpr const char* image_y = "float[1,2,4,4] y";
constexpr const char* conv_chain = "a = Conv(x, k1)  b = Relu(a)  y = Conv(b, k2)";

TEST(Groups, AreOneActivationAndTheWeightsOfItsReaders) {
  EXPECT_EQ(groups_of(image_y, conv_chain), "{x; k1}{b; k2}{y}");
  EXPECT_EQ(groups_of("float[1,2,4,4] y, float[1,2,4,4] z", "a = Conv(x, k1)  y = Conv(a, k2)  z = Conv(a, k3)"),
            "{x; k1}{a; k2, k3}{y}{z}");
  EXPECT_EQ(groups_of(image_y, "a = Conv(x, k1)  b = Conv(a, k2)  y = Add(a, b)"), "{x; k1}{a; k2}{b}{y}");
}

TEST(Groups, ReachThroughWhatOnlyMovesValues) {
  EXPECT_EQ(groups_of("float[1,3] y",
                      "a = Conv(x, k1)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)  f = Flatten(p)  "
                      "y = Gemm(f, kf)"),
            "{x; k1}{a, p; kf}{y}");
  EXPECT_EQ(groups_of(image_y, "a = Conv(x, k1)  s = Shape(a)  r = Reshape(a, s)  y = Conv(r, k2)"),
            "{x; k1}{a; k2}{y}");
  EXPECT_EQ(groups_of("float[1,2,4,4] a, float[1,2,4,4] y, float[4,4,2,1] t",
                      "a = Conv(x, k1)  y = Conv(a, k2)  t = Transpose(a)"),
            "{x; k1}{a; k2}{y}");
  EXPECT_EQ(groups_of("float[1,3] y", "f = Flatten(x)  y = Gemm(f, kg)"), "{x; kg}{y}");
}

TEST(Groups, MergeWhereTheyShareAWeight) {
  EXPECT_EQ(groups_of(image_y, "a = Conv(x, k1)  b = Conv(a, k2)  y = Conv(b, k1)"), "{x, b; k1}{a; k2}{y}");
}

TEST(Groups, AreValuesThatListTheirMembers) {
  const Model model = model_with_weights(image_y, "a = Conv(x, k1)  b = Conv(a, k2)  y = Add(a, b)");
  const auto groups = PlanGroups(model, plan_of(model)).groups();
  EXPECT_THAT(groups[0].members(), ElementsAre(Pair("input", "x"), Pair("weight", "k1")));
  EXPECT_THAT(groups[1].members(), ElementsAre(Pair("output", "a"), Pair("weight", "k2")));
  EXPECT_THAT(groups[1].kernel_ops(), ElementsAre(KernelOp{"b", "Conv"}, KernelOp{"y", "Add"}));
  EXPECT_TRUE(groups[3].kernel_ops().empty());
  std::unordered_set<QuantizerGroup> distinct(groups.begin(), groups.end());
  distinct.insert(inspect(model, default_config()).groups[1]);
  EXPECT_EQ(distinct.size(), 4);
}

TEST(Groups, ReadAndSetTheirCandidate) {
  const Model model = model_with_weights(image_y, conv_chain);
  PortablePlan plan = plan_of(model, load_target());
  const PlanGroups found(model, plan);
  const auto candidates = [&] {
    std::vector<std::string> all;
    for (const QuantizerGroup& group : found.groups()) all.push_back(to_string(found.candidate(group, plan)));
    return all;
  };
  EXPECT_THAT(candidates(), ElementsAre("A8W8", "A8W8", "A8"));
  found.set_candidate(found.groups()[0], plan, parse_widths("A8W4"));
  found.set_candidate(found.groups()[1], plan, parse_widths("A16W8"));
  EXPECT_THAT(candidates(), ElementsAre("A8W4", "A16W8", "A8"));
  found.set_candidate(found.groups()[0], plan, parse_widths("A16"));
  EXPECT_THAT(candidates(), ElementsAre("A16W4", "A16W8", "A8"));
  EXPECT_REFUSAL((found.set_candidate(found.groups()[0], plan, parse_widths("A16W16")), 0), "A16W16.*A16W8");

  const PortablePlan half = plan_of(model, load_target(), Mapping().set_name("y", std::nullopt));
  EXPECT_THAT(found.enabled(found.groups()[1], plan), ElementsAre("b", "k2"));
  EXPECT_THAT(found.enabled(found.groups()[1], half), ElementsAre("b"));
}

std::vector<Widths> widths_named(const std::vector<std::string>& names) {
  std::vector<Widths> all;
  std::ranges::transform(names, back_inserter(all), parse_widths);
  return all;
}

std::vector<Widths> candidates_for(const std::vector<std::string>& ops, const std::string& more = "") {
  const Target target = parse_target(R"(
name: listed
precisions: [w8a8]
supported_kernels:
  defaults: [A8W8, A16W8, A16W16]
  Conv: [A16W8, A8W8]
  Gemm: [A16W16, A16W8]
  MatMul: [A8W8]
  Softmax: [A16]
)" + more);
  std::vector<KernelOp> kernels;
  for (const std::string& op : ops) kernels.push_back({"node", op});
  return supported_candidates({{"x"}, {}, {}, kernels}, widths_named({"A8W8", "A16W8", "A16W16"}), target);
}

TEST(Candidates, AreWhatEveryKernelOpSupports) {
  EXPECT_EQ(candidates_for({"Conv", "Gemm"}), widths_named({"A16W8"}));
  EXPECT_EQ(candidates_for({"Conv", "Softmax"}), widths_named({"A16W8"}));
  EXPECT_EQ(candidates_for({"Softmax"}), widths_named({"A16"}));
  EXPECT_EQ(candidates_for({"MatMul", "Relu"}), widths_named({"A8W8"}));
  EXPECT_EQ(candidates_for({"Relu"}), widths_named({"A16W16", "A16W8", "A8W8"}));
  EXPECT_REFUSAL(candidates_for({"Gemm", "MatMul"}), "Gemm node.*MatMul node");
  EXPECT_REFUSAL(candidates_for({"Softmax", "MatMul"}), "Softmax node.*MatMul node");
}

TEST(Candidates, GoByTheBackendsNames) {
  EXPECT_EQ(candidates_for({"Einsum"}, "backend_names: {Einsum: MatMul}"), widths_named({"A8W8"}));
  struct Warnings : Monitor {
    std::string heard;
    void warn(const std::string& message) override { heard += message; }
  } warnings;
  const Target target{.backend_names = {{"Einsum", "MatMul"}}};
  warn_of_unnamed_ops({{{{"x"}, {}, {}, {{"a", "Einsum"}, {"b", "Conv"}}}, {}}}, target, warnings);
  EXPECT_THAT(warnings.heard, testing::ContainsRegex("lack 'Conv',"));
}

TEST(Candidates, AreTheUsersWhereNoKernelIsListed) {
  EXPECT_EQ(supported_candidates({{"x"}, {}, {}, {{"a", "Conv"}}}, widths_named({"A8W4", "A16W8", "A8W8"}), {}),
            widths_named({"A16W8", "A8W8", "A8W4"}));
}

TEST(Candidates, BaselinesAreTheUnionInTheUsersOrder) {
  const auto wanted = widths_named({"A8W8", "A16W16", "A16W8"});
  EXPECT_EQ(baseline_options({widths_named({"A16W8"}), widths_named({"A16"}), widths_named({"A8W8"})}, wanted),
            widths_named({"A8W8", "A16W8"}));
  EXPECT_REFUSAL(baseline_options({widths_named({"A16"})}, wanted), "no group can take");
}

TEST(BitOps, AreMultiplicationsTimesBothWidths) {
  const Model model = model_of(
      "(float[1,20] x, float[20,50] k1, float[50,60] k2) => (float[1,60] y) { a = MatMul(x, k1)  y = MatMul(a, k2) }");
  const auto data = dataset_of({feeds_of(model)}, model);
  const MacCounts work = count_macs(model, Samples::all_of(*data), {});
  const auto bit_ops = [&](Precision first, Precision second) {
    return work.bit_ops(model, {.kernels = {{.node = model.nodes()[0], .precision = first},
                                            {.node = model.nodes()[1], .precision = second}}});
  };
  EXPECT_EQ(bit_ops(Precision::w8a16, Precision::w8a16), 4000 * 16 * 8);
  EXPECT_EQ(bit_ops(Precision::w8a8, Precision::w8a16) / bit_ops(Precision::w8a16, Precision::w8a16), 0.875);
  EXPECT_DOUBLE_EQ(bit_ops(Precision::float32, Precision::float32), 4000 * 32 * 32 * 1.5);
}

TEST(BitOps, CountEveryRankAndComputedOperands) {
  const Model model =
      model_of(R"((float[1,4,10] x, float[6,2,3] k1, float[6,5,2] k2, float[1,9,7] m) => (float[1,5,7] y) {
      a = Conv<group=2>(x, k1)  b = ConvTranspose(a, k2)  y = MatMul(b, m) })");
  const auto data = dataset_of({feeds_of(model)}, model);
  const MacCounts work = count_macs(model, Samples::all_of(*data), {});
  std::vector<double> counts;
  for (const NodeId id : model.nodes()) counts.push_back(work.multiplications_of(id));
  EXPECT_THAT(counts, ElementsAre(36 * 8, 60 * 8, 5 * 9 * 7));
}

}  // namespace
}  // namespace bitwright
