/// Vector kernels. The instruction set is chosen at run time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "bitwright/core/metrics.h"
#include "bitwright/core/tensor.h"

namespace bitwright {

/// The extremes and sum of some finite values, and how many others were among them.
struct Summary {
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();
  double sum = 0;
  std::uint64_t non_finite = 0;

  void merge(const Summary& other) {
    // Adding zero turns -0 into 0, so that the order of merging cannot show.
    min = std::min(min, other.min + 0.0F);
    max = std::max(max, other.max + 0.0F);
    sum += other.sum;
    non_finite += other.non_finite;
  }
};

Summary summarize(std::span<const float> values);

/// One summary per channel.
std::vector<Summary> summarize(std::span<const float> values, const AxisSplit& split);

/// With no care for values that are not finite: if there is one, the noise is not finite either.
ErrorSums sum_errors(std::span<const float> reference, std::span<const float> values);

/// The log-probabilities of a row of logits are those less its `log_sum`.
struct Divergence {
  double kl = 0;
  double reference_log_sum = 0;
  double log_sum = 0;
};

/// Returns the KL divergence of the softmax of `logits` from that of `reference`, in nats.
Divergence divergence_of_logits(std::span<const float> reference, std::span<const float> logits);

/// sums += factor · values
void add_scaled(std::span<float> sums, float factor, const float* values);

/// Codes that are stored in one byte, signed or not.
struct ByteCodes {
  std::int32_t zero = 0;
  std::int32_t min = 0;
  std::int32_t max = 0;
};

/// Each value's nearest code, with one scale for each channel of `split`. False if a value is not a number.
bool round_to_bytes(std::span<const float> values, const AxisSplit& split, const float* scales, const ByteCodes& codes,
                    std::uint8_t* into);

/// A float's magnitude key is its exponent and its leading mantissa bits: keys rise with magnitude.
constexpr int key_mantissa_bits = 8;

/// Counts each value whose key is one of the `low.size() / 2` that start at the first key for its sign. Positive
/// values go to the first half of the bins and negative ones to the second. Other values are not counted. A bin's
/// count is `low + 65536 * high`, so that the part with nearly all the work stays in cache from one batch to the next.
void count_keys(std::span<const float> values, std::uint32_t first_positive_key, std::uint32_t first_negative_key,
                std::span<std::uint16_t> low, std::span<std::uint64_t> high);

}  // namespace bitwright
