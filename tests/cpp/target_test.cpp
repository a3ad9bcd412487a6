#include "bitwright/plan/target.h"

#include "support.h"

namespace bitwright {
namespace {

TEST(Target, DefaultIsSafeWithoutVnni) {
  const Target target = load_target();
  EXPECT_EQ(target.activations.type, ElemType::uint8);
  EXPECT_LE(target.pair_sum_limit.value_or(256) * 255, std::numeric_limits<std::int16_t>::max());
  EXPECT_NE(target.kernel("Conv", Precision::w8a8), nullptr);
  EXPECT_EQ(target.kernel("Conv", Precision::w8_dynamic), nullptr);
}

TEST(Target, ReadsBackAsItIsWritten) {
  Target target = load_target();
  target.weights = {.type = ElemType::uint8, .reduce_range = true, .least_range = 0.5F};
  target.notation = {Format::qoperator, true, true, true};
  target.operators["Add"].anywhere = true;
  const Target read = parse_target(serialize(target));
  EXPECT_EQ(serialize(read), serialize(target));
  EXPECT_EQ(read.weights.least_range, 0.5F);
  EXPECT_TRUE(read.notation.float_weights && read.operators.at("Add").anywhere);
}

TEST(Target, ErrorsNameTheField) {
  EXPECT_REFUSAL(load_target("ort-gpu"), "'ort-cpu'");
  EXPECT_REFUSAL(parse_target("name: mine"), "precisions");
  EXPECT_REFUSAL(parse_target("name: mine\nactivations: {type: int3}"), "line 2.*type.*uint8");
  EXPECT_REFUSAL(parse_target("operators: {Conv: {precision: [w8a8]}}"), "Conv.*'precisions'");
}

}  // namespace
}  // namespace bitwright
