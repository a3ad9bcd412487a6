#include "bitwright/core/kernels.h"

#include <hwy/targets.h>

#include <bit>
#include <cmath>

#include "support.h"

namespace bitwright {
namespace {

/// Each test runs once for every instruction set that this CPU has.
class Kernels : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

std::vector<float> awkward_values(Draws& draws, std::size_t count) {
  constexpr std::array oddities{0.0F, -0.0F, infinity, -infinity, std::numeric_limits<float>::quiet_NaN(), 1e-42F};
  std::vector<float> values = draws.normal(count);
  for (std::size_t left = draws.below(4); left > 0; --left)
    values[draws.below(count)] = oddities.at(draws.below(oddities.size()));
  return values;
}

TEST_P(Kernels, SummariesMatchScalarCode) {
  Draws draws(3);
  for (const Shape& shape :
       std::vector<Shape>{{1, 1, 1}, {1, 1, 15}, {1, 1, 5000}, {3, 5, 33}, {2, 3, 2049}, {130, 19, 1}, {1, 40, 1}}) {
    for (int round = 0; round < 8; ++round) {
      const std::vector<float> values = awkward_values(draws, element_count(shape));
      const AxisSplit split(shape, 1);
      std::vector<Summary> expected(split.channels);
      split.for_each([&](std::size_t index, std::size_t channel) {
        Summary& summary = expected[channel];
        if (!std::isfinite(values[index])) return void(++summary.non_finite);
        summary.min = std::min(summary.min, values[index]);
        summary.max = std::max(summary.max, values[index]);
        summary.sum += values[index];
      });

      const std::vector<Summary> actual = summarize(values, split);

      ASSERT_EQ(actual.size(), expected.size());
      for (std::size_t i = 0; i < actual.size(); ++i) {
        EXPECT_THAT(actual[i], testing::FieldsAre(expected[i].min, expected[i].max,
                                                  testing::DoubleNear(expected[i].sum, 1e-3), expected[i].non_finite));
      }
    }
  }
}

TEST_P(Kernels, SumOfHugeValuesDoesNotOverflow) {
  const Summary summary = summarize(std::vector(100, 3e38F));
  EXPECT_THAT(summary, testing::FieldsAre(3e38F, 3e38F, testing::DoubleNear(3e40, 1e34), 0));
}

TEST_P(Kernels, KeyCountsMatchScalarCode) {
  const auto key_of = [](float value) {
    return std::bit_cast<std::uint32_t>(std::abs(value)) >> (23 - key_mantissa_bits);
  };
  constexpr std::uint32_t width = 1024;
  Draws draws(4);
  for (const std::size_t count : {1, 7, 16, 17, 2047, 2048, 2049, 9000}) {
    const std::vector<float> values = awkward_values(draws, count);
    const std::array first{key_of(0.125F), key_of(0.25F)};
    std::vector<std::uint64_t> expected(std::size_t{2} * width);
    for (const float value : values) {
      const std::uint32_t negative = std::signbit(value) ? 1 : 0;
      const std::uint32_t offset = key_of(value) - first.at(negative);
      if (offset < width) ++expected[negative * width + offset];
    }

    std::vector<std::uint64_t> actual(expected.size());
    std::vector<std::uint16_t> low(expected.size(), 65535);
    count_keys(values, first[0], first[1], low, actual);
    for (std::size_t i = 0; i < low.size(); ++i) actual[i] = 65536 * actual[i] + low[i] - 65535;

    EXPECT_EQ(actual, expected) << count << " values";
  }
}

TEST_P(Kernels, CodesMatchScalarCode) {
  Draws draws(8);
  for (const Shape& shape : std::vector<Shape>{{1, 1, 1}, {3, 37, 1}, {2, 5, 43}, {1, 1, 300}}) {
    const AxisSplit split(shape, 1);
    std::vector<float> scales(split.channels);
    for (float& scale : scales) scale = static_cast<float>(draws.below(9) + 1) / 256;
    std::vector<float> values = draws.normal(element_count(shape));
    values.back() = -infinity;
    values.front() = 2.5F * scales[0];
    for (const ByteCodes& codes : {ByteCodes{0, -127, 127}, ByteCodes{131, 0, 255}}) {
      std::vector<std::uint8_t> expected(values.size());
      split.for_each([&](std::size_t i, std::size_t channel) {
        const double code = static_cast<double>(std::nearbyint(values[i] / scales[channel])) + codes.zero;
        expected[i] = static_cast<std::uint8_t>(static_cast<int>(std::clamp<double>(code, codes.min, codes.max)));
      });
      std::vector<std::uint8_t> actual(values.size());
      EXPECT_TRUE(round_to_bytes(values, split, scales.data(), codes, actual.data()));
      EXPECT_EQ(actual, expected) << to_string(shape);
    }
    values.back() = std::numeric_limits<float>::quiet_NaN();
    std::vector<std::uint8_t> ignored(values.size());
    EXPECT_FALSE(round_to_bytes(values, split, scales.data(), {0, 0, 1}, ignored.data()));
  }
}

INSTANTIATE_TEST_SUITE_P(, Kernels, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& instance) { return hwy::TargetName(instance.param); });

}  // namespace
}  // namespace bitwright
