#include "bitwright/core/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>

// Highway compiles this file once per instruction set. These add build time and no speed here.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bitwright/core/kernels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bitwright::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Sums stay in float within a block of this many additions, and in double across blocks.
constexpr std::size_t block_size = 2048;

/// The exact way, for when a vector sum has met an infinity or a NaN, or overflowed.
void summarize_slowly(const float* values, std::size_t count, std::size_t stride, Summary& into) {
  for (std::size_t i = 0; i < count; ++i) {
    const float value = values[i * stride];
    into.merge(std::isfinite(value) ? Summary{value, value, value, 0} : Summary{.non_finite = 1});
  }
}

void summarize_block(const float* values, std::size_t count, Summary& into) {
  const hn::ScalableTag<float> tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto first = hn::Set(tag, values[0]);
  auto low = first;
  auto high = first;
  auto sum = hn::Zero(tag);
  std::size_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    const auto a = hn::LoadU(tag, values + i);
    const auto b = hn::LoadU(tag, values + i + lanes);
    low = hn::Min(low, hn::Min(a, b));
    high = hn::Max(high, hn::Max(a, b));
    sum = hn::Add(sum, hn::Add(a, b));
  }
  for (; i < count; i += lanes) {
    const auto rest = hn::LoadNOr(first, tag, values + i, count - i);
    low = hn::Min(low, rest);
    high = hn::Max(high, rest);
    sum = hn::Add(sum, hn::IfThenElseZero(hn::FirstN(tag, count - i), rest));
  }
  const float total = hn::ReduceSum(tag, sum);
  if (!std::isfinite(total)) return summarize_slowly(values, count, 1, into);
  into.merge({hn::ReduceMin(tag, low), hn::ReduceMax(tag, high), total, 0});
}

/// For a last axis: each lane follows one channel down the rows.
void summarize_columns(const float* values, std::size_t rows, std::size_t channels, Summary* into) {
  const hn::ScalableTag<float> tag;
  const std::size_t lanes = hn::Lanes(tag);
  std::array<float, hn::MaxLanes(tag)> lows{};
  std::array<float, hn::MaxLanes(tag)> highs{};
  std::array<float, hn::MaxLanes(tag)> sums{};
  for (std::size_t column = 0; column < channels; column += lanes) {
    const std::size_t width = std::min(lanes, channels - column);
    auto low = hn::LoadN(tag, values + column, width);
    auto high = low;
    auto sum = low;
    for (std::size_t row = 1; row < rows; ++row) {
      const auto next = hn::LoadN(tag, values + row * channels + column, width);
      low = hn::Min(low, next);
      high = hn::Max(high, next);
      sum = hn::Add(sum, next);
    }
    hn::StoreU(low, tag, lows.data());
    hn::StoreU(high, tag, highs.data());
    hn::StoreU(sum, tag, sums.data());
    for (std::size_t lane = 0; lane < width; ++lane) {
      if (std::isfinite(sums[lane])) {
        into[column + lane].merge({lows[lane], highs[lane], sums[lane], 0});
      } else {
        summarize_slowly(values + column + lane, rows, channels, into[column + lane]);
      }
    }
  }
}

void summarize_channels(const float* values, const AxisSplit& split, Summary* into) {
  if (split.inner == 1) {
    constexpr std::size_t rows_in_cache = 64;
    for (std::size_t row = 0; row < split.outer; row += rows_in_cache) {
      summarize_columns(values + row * split.channels, std::min(rows_in_cache, split.outer - row), split.channels,
                        into);
    }
    return;
  }
  for (std::size_t run = 0; run < split.outer * split.channels; ++run) {
    for (std::size_t i = 0; i < split.inner; i += block_size) {
      summarize_block(values + run * split.inner + i, std::min(block_size, split.inner - i),
                      into[run % split.channels]);
    }
  }
}

void sum_squares(const float* reference, const float* values, std::size_t count, ErrorSums* into) {
  const hn::ScalableTag<double> tag;
  const hn::Rebind<float, decltype(tag)> narrow;
  const std::size_t lanes = hn::Lanes(tag);
  const auto load = [&](const float* from, std::size_t left) HWY_ATTR {
    return hn::PromoteTo(tag, left >= lanes ? hn::LoadU(narrow, from) : hn::LoadN(narrow, from, left));
  };
  auto signal = hn::Zero(tag);
  auto noise = signal;
  auto other = signal;
  auto product = signal;
  for (std::size_t i = 0; i < count; i += lanes) {
    const auto x = load(reference + i, count - i);
    const auto y = load(values + i, count - i);
    signal = hn::MulAdd(x, x, signal);
    noise = hn::MulAdd(hn::Sub(x, y), hn::Sub(x, y), noise);
    other = hn::MulAdd(y, y, other);
    product = hn::MulAdd(x, y, product);
  }
  *into = {hn::ReduceSum(tag, signal), hn::ReduceSum(tag, noise), hn::ReduceSum(tag, other),
           hn::ReduceSum(tag, product)};
}

void multiply_add(float* sums, std::size_t count, float factor, const float* values) {
  const hn::ScalableTag<float> tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto factors = hn::Set(tag, factor);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(hn::MulAdd(factors, hn::LoadU(tag, values + i), hn::LoadU(tag, sums + i)), tag, sums + i);
  for (; i < count; ++i) sums[i] += factor * values[i];
}

bool round_channels(const float* values, const AxisSplit& split, const float* scales, const ByteCodes& codes,
                    std::uint8_t* into) {
  const hn::ScalableTag<float> tag;
  const hn::RebindToSigned<decltype(tag)> whole;
  const hn::RebindToUnsigned<decltype(tag)> bits;
  const hn::Rebind<std::uint8_t, decltype(tag)> bytes;
  const auto least = hn::Set(tag, static_cast<float>(codes.min - codes.zero));
  const auto most = hn::Set(tag, static_cast<float>(codes.max - codes.zero));
  const auto zero = hn::Set(whole, codes.zero);
  // Along a last axis each lane has its own scale.
  const bool is_last = split.inner == 1;
  const std::size_t length = is_last ? split.channels : split.inner;
  const std::size_t runs = is_last ? split.outer : split.outer * split.channels;
  const std::size_t channels = split.channels;
  const std::size_t lanes = hn::Lanes(tag);
  auto is_nan = hn::MaskFalse(tag);
  for (std::size_t run = 0; run < runs; ++run, values += length, into += length) {
    const auto shared = hn::Set(tag, scales[run % channels]);
    for (std::size_t i = 0; i < length; i += lanes) {
      const auto scale = is_last ? hn::LoadNOr(shared, tag, scales + i, length - i) : shared;
      const auto steps = hn::Div(hn::LoadN(tag, values + i, length - i), scale);
      is_nan = hn::Or(is_nan, hn::IsNaN(steps));
      const auto code = hn::Add(hn::NearestInt(hn::Min(hn::Max(steps, least), most)), zero);
      hn::StoreN(hn::TruncateTo(bytes, hn::BitCast(bits, code)), bytes, into + i, length - i);
    }
  }
  return hn::AllFalse(tag, is_nan);
}

void sum_exponentials(const float* reference, const float* logits, std::size_t count, Divergence* into) {
  const hn::ScalableTag<float> tag;
  const std::size_t lanes = hn::Lanes(tag);
  // A masked logit may be minus infinity.
  const auto lowest = hn::Set(tag, -1e30F);
  const auto load = [&](const float* row, std::size_t i)
                        HWY_ATTR { return hn::Max(hn::LoadNOr(lowest, tag, row + i, count - i), lowest); };
  auto first_top = lowest;
  auto second_top = lowest;
  for (std::size_t i = 0; i < count; i += lanes) {
    first_top = hn::Max(first_top, load(reference, i));
    second_top = hn::Max(second_top, load(logits, i));
  }
  first_top = hn::MaxOfLanes(tag, first_top);
  second_top = hn::MaxOfLanes(tag, second_top);
  const auto floor = hn::Set(tag, -60);
  std::array<double, 3> sums{};
  for (std::size_t start = 0; start < count; start += block_size) {
    auto first_sum = hn::Zero(tag);
    auto second_sum = hn::Zero(tag);
    auto gaps = hn::Zero(tag);
    for (std::size_t i = start; i < std::min(count, start + block_size); i += lanes) {
      const auto first = hn::Max(hn::Sub(load(reference, i), first_top), floor);
      const auto second = hn::Max(hn::Sub(load(logits, i), second_top), floor);
      const auto weight = hn::Exp(tag, first);
      first_sum = hn::Add(first_sum, weight);
      second_sum = hn::Add(second_sum, hn::Exp(tag, second));
      gaps = hn::MulAdd(weight, hn::Sub(first, second), gaps);
    }
    sums = {sums[0] + hn::ReduceSum(tag, first_sum), sums[1] + hn::ReduceSum(tag, second_sum),
            sums[2] + hn::ReduceSum(tag, gaps)};
  }
  *into = {std::max(sums[2] / sums[0] + std::log(sums[1] / sums[0]), 0.0), hn::GetLane(first_top) + std::log(sums[0]),
           hn::GetLane(second_top) + std::log(sums[1])};
}

void count_slots(const std::uint32_t* slots, std::size_t count, std::uint16_t* low, std::uint64_t* high) {
  const auto count_one = [&](std::uint32_t slot) {
    if (HWY_UNLIKELY(++low[slot] == 0)) ++high[slot];
  };
  std::size_t i = 0;
  for (; i + 4 <= count; i += 4) {
    const std::array four{slots[i], slots[i + 1], slots[i + 2], slots[i + 3]};
    HWY_UNROLL(4)
    for (const std::uint32_t slot : four) count_one(slot);
  }
  for (; i < count; ++i) count_one(slots[i]);
}

void count_keys_in_window(const float* values, std::size_t count, std::uint32_t first_positive_key,
                          std::uint32_t first_negative_key, std::uint32_t keys_per_sign, std::uint16_t* low,
                          std::uint64_t* high) {
  const hn::ScalableTag<float> float_tag;
  const hn::RebindToUnsigned<decltype(float_tag)> tag;
  const std::size_t lanes = hn::Lanes(tag);
  const auto width = hn::Set(tag, keys_per_sign);
  // Zeros, half of what a Relu gives, are dropped here and never reach the scalar loop.
  std::array<std::uint32_t, block_size + hn::MaxLanes(tag)> slots{};
  for (std::size_t start = 0; start < count; start += block_size) {
    const std::size_t end = std::min(count, start + block_size);
    std::size_t kept = 0;
    const auto keep = [&](auto value, auto is_real) HWY_ATTR {
      const auto negative = hn::RebindMask(tag, hn::IsNegative(value));
      const auto key = hn::ShiftRight<23 - key_mantissa_bits>(hn::BitCast(tag, hn::Abs(value)));
      const auto first = hn::IfThenElse(negative, hn::Set(tag, first_negative_key), hn::Set(tag, first_positive_key));
      const auto offset = hn::Sub(key, first);
      const auto inside = hn::And(hn::Lt(offset, width), is_real);
      hn::StoreU(hn::Compress(hn::MaskedAddOr(offset, negative, offset, width), inside), tag, &slots[kept]);
      kept += hn::CountTrue(tag, inside);
    };
    std::size_t i = start;
    for (; i + lanes <= end; i += lanes) keep(hn::LoadU(float_tag, values + i), hn::FirstN(tag, lanes));
    if (i < end) keep(hn::LoadN(float_tag, values + i, end - i), hn::FirstN(tag, end - i));
    count_slots(slots.data(), kept, low, high);
  }
}

}  // namespace
}  // namespace bitwright::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright {

HWY_EXPORT(summarize_channels);
HWY_EXPORT(sum_squares);
HWY_EXPORT(sum_exponentials);
HWY_EXPORT(multiply_add);
HWY_EXPORT(round_channels);
HWY_EXPORT(count_keys_in_window);

Summary summarize(std::span<const float> values) {
  AxisSplit whole;
  whole.inner = values.size();
  return summarize(values, whole)[0];
}

std::vector<Summary> summarize(std::span<const float> values, const AxisSplit& split) {
  std::vector<Summary> summaries(split.channels);
  HWY_DYNAMIC_DISPATCH(summarize_channels)(values.data(), split, summaries.data());
  return summaries;
}

ErrorSums sum_errors(std::span<const float> reference, std::span<const float> values) {
  ErrorSums sums;
  HWY_DYNAMIC_DISPATCH(sum_squares)(reference.data(), values.data(), reference.size(), &sums);
  return sums;
}

Divergence divergence_of_logits(std::span<const float> reference, std::span<const float> logits) {
  Divergence divergence;
  HWY_DYNAMIC_DISPATCH(sum_exponentials)(reference.data(), logits.data(), reference.size(), &divergence);
  return divergence;
}

void add_scaled(std::span<float> sums, float factor, const float* values) {
  HWY_DYNAMIC_DISPATCH(multiply_add)(sums.data(), sums.size(), factor, values);
}

bool round_to_bytes(std::span<const float> values, const AxisSplit& split, const float* scales, const ByteCodes& codes,
                    std::uint8_t* into) {
  return values.empty() || HWY_DYNAMIC_DISPATCH(round_channels)(values.data(), split, scales, codes, into);
}

void count_keys(std::span<const float> values, std::uint32_t first_positive_key, std::uint32_t first_negative_key,
                std::span<std::uint16_t> low, std::span<std::uint64_t> high) {
  const auto keys_per_sign = static_cast<std::uint32_t>(low.size() / 2);
  const auto kernel = HWY_DYNAMIC_POINTER(count_keys_in_window);
  kernel(values.data(), values.size(), first_positive_key, first_negative_key, keys_per_sign, low.data(), high.data());
}

}  // namespace bitwright
#endif
