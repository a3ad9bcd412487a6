/// A histogram that needs no second pass and merges exactly.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "bitwright/core/kernels.h"

namespace bitwright {

/// Bins are a float's own exponent and leading mantissa bits, so each is 0.4% wide at most. Each sign keeps the 24
/// octaves below its largest value; anything smaller counts as zero. The result depends on no order.
class Histogram {
 public:
  static constexpr std::uint32_t keys_per_octave = 1U << key_mantissa_bits;
  static constexpr std::uint32_t octaves = 24;
  static constexpr std::uint32_t keys_per_sign = octaves * keys_per_octave;

  /// The counts of one sign, by rising magnitude from `first_key`.
  struct Side {
    std::uint32_t first_key = 0;
    std::vector<std::uint64_t> counts;
  };

  struct Bin {
    double low;
    double high;
    double count;
  };

  /// `summary` must be that of `values`.
  void add(std::span<const float> values, const Summary& summary);
  void merge(const Histogram& other);

  /// Without the zeros at either end.
  Side side(bool negative) const;
  /// Throws `Error` for keys that no finite float has.
  void add_side(bool negative, const Side& side);

  /// The bins that are not empty, in rising order. What `total` has beyond their counts is a bin at zero.
  std::vector<Bin> bins(std::uint64_t total) const;

  bool operator==(const Histogram&) const = default;

 private:
  std::uint64_t count_at(std::size_t slot) const { return high_[slot] << 16U | low_[slot]; }
  void make_room(bool negative, std::uint32_t key);

  /// Never 0, which is the key of zero itself.
  std::array<std::uint32_t, 2> first_key_{keys_per_octave, keys_per_octave};
  /// The lowest 16 bits of each count, and the rest; the positive side comes first.
  std::vector<std::uint16_t> low_ = std::vector<std::uint16_t>(std::size_t{2} * keys_per_sign);
  std::vector<std::uint64_t> high_ = std::vector<std::uint64_t>(low_.size());
};

}  // namespace bitwright
