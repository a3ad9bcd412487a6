#include "bitwright/plan/encoding.h"

#include "support.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

constexpr ElemType int8 = ElemType::int8;

auto is_encoding(float scale, std::int32_t zero_point) {
  return AllOf(testing::Field(&Encoding::scales, ElementsAre(testing::FloatNear(scale, scale * 1e-6F))),
               testing::Field(&Encoding::zero_point, zero_point));
}

TEST(Encoding, Affine) {
  EXPECT_THAT(choose_encoding(Range{-1, 3}, {}), is_encoding(0.01568628F, 64));
  EXPECT_THAT(choose_encoding(Range{-1, 3}, {.type = int8}), is_encoding(0.01568628F, -64));
  EXPECT_THAT(choose_encoding(Range{-1, 3}, {.reduce_range = true}), is_encoding(0.03149606F, 32));
}

TEST(Encoding, Symmetric) {
  EXPECT_THAT(choose_encoding(Range{-1, 3}, {.type = int8, .symmetric = true}), is_encoding(0.02352941F, 0));
  EXPECT_THAT(choose_encoding(Range{-1, 3}, {.type = int8, .symmetric = true, .custom_codes = CodeRange{-127, 127}}),
              is_encoding(0.02362205F, 0));
}

TEST(Encoding, SymmetricUnsignedIsCentred) {
  EXPECT_EQ(choose_encoding(Range{-1, 3}, {.symmetric = true}).zero_point, 128);
  EXPECT_EQ(choose_encoding(Range{-1, 3}, {.symmetric = true, .custom_codes = CodeRange{0, 15}}).zero_point, 7);
}

TEST(Encoding, AlwaysCoversZero) {
  EXPECT_THAT(choose_encoding(Range{1, 8}, {}), is_encoding(0.03137255F, 0));
  EXPECT_THAT(choose_encoding(Range{-8, -1}, {}), is_encoding(0.03137255F, 255));
}

TEST(Encoding, EmptyRangeGetsTheLeastScale) {
  EXPECT_THAT(choose_encoding(Range{0, 0}, {}), is_encoding(1.1920929e-7F, 0));
}

TEST(Encoding, NothingObservedGetsScaleOne) { EXPECT_THAT(choose_encoding(std::nullopt, {}), is_encoding(1, 0)); }

TEST(Encoding, WidestRangeHasAFiniteScale) {
  constexpr float largest = std::numeric_limits<float>::max();
  EXPECT_THAT(choose_encoding(Range{-largest, largest}, {}).scales, ElementsAre(testing::FloatEq(largest / 127.5F)));
}

TEST(Encoding, RoundsHalfToEvenAndSaturates) {
  const Encoding encoding{.codes = {0, 255}, .scales = {2}, .zero_point = 11};
  EXPECT_EQ(encoding.quantize(1), 11);
  EXPECT_EQ(encoding.quantize(3), 13);
  EXPECT_EQ(encoding.quantize(5), 13);
  EXPECT_EQ(encoding.quantize(-1e30F), 0);
  EXPECT_EQ(encoding.quantize(1e30F), 255);
  EXPECT_EQ(encoding.dequantize(14), 6);
}

TEST(Scheme, ReducedRangesHalveBothEnds) {
  EXPECT_THAT((Scheme{.reduce_range = true}.codes()), FieldsAre(0, 127));
  EXPECT_THAT((Scheme{.type = int8, .reduce_range = true}.codes()), FieldsAre(-64, 63));
  EXPECT_THAT((Scheme{.type = int8, .reduce_range = true, .custom_codes = CodeRange{-7, 7}}.codes()), FieldsAre(-4, 3));
}

TEST(Scheme, RefusesWhatCannotBe) {
  EXPECT_REFUSAL((Scheme{.symmetric = true, .reduce_range = true}.codes()), "reduce_range");
  EXPECT_REFUSAL((Scheme{.custom_codes = CodeRange{1, 9}}.codes()), "0");
  EXPECT_REFUSAL((Scheme{.custom_codes = CodeRange{0, 0}}.codes()), "0");
}

}  // namespace
}  // namespace bitwright
