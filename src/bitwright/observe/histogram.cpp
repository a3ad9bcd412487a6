#include "bitwright/observe/histogram.h"

#include <algorithm>
#include <bit>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

constexpr int dropped_bits = 23 - key_mantissa_bits;
constexpr std::uint32_t infinity_key = 255 * Histogram::keys_per_octave;

std::uint32_t key_of(float magnitude) { return std::bit_cast<std::uint32_t>(magnitude) >> dropped_bits; }

double magnitude_of(std::uint32_t key) {
  return key == infinity_key ? 0x1p128 : std::bit_cast<float>(key << dropped_bits);
}

std::size_t first_slot(bool negative) { return negative ? Histogram::keys_per_sign : 0; }

}  // namespace

void Histogram::make_room(bool negative, std::uint32_t key) {
  std::uint32_t& first = first_key_.at(negative ? 1 : 0);
  const std::uint32_t end = (key / keys_per_octave + 1) * keys_per_octave;
  if (end <= first + keys_per_sign) return;
  const std::uint32_t dropped = std::min(end - keys_per_sign - first, keys_per_sign);
  const auto shift = [&](auto& all) {
    const auto counts = std::span(all).subspan(first_slot(negative), keys_per_sign);
    std::ranges::copy(counts.subspan(dropped), counts.begin());
    std::ranges::fill(counts.last(dropped), 0);
  };
  shift(low_);
  shift(high_);
  first = end - keys_per_sign;
}

void Histogram::add(std::span<const float> values, const Summary& summary) {
  if (summary.max > 0) make_room(false, key_of(summary.max));
  if (summary.min < 0) make_room(true, key_of(-summary.min));
  count_keys(values, first_key_[0], first_key_[1], low_, high_);
}

void Histogram::merge(const Histogram& other) {
  for (const bool negative : {false, true}) add_side(negative, other.side(negative));
}

Histogram::Side Histogram::side(bool negative) const {
  std::size_t begin = first_slot(negative);
  std::size_t end = begin + keys_per_sign;
  while (begin < end && count_at(end - 1) == 0) --end;
  while (begin < end && count_at(begin) == 0) ++begin;
  Side side{static_cast<std::uint32_t>(first_key_.at(negative ? 1 : 0) + begin - first_slot(negative))};
  for (std::size_t slot = begin; slot < end; ++slot) side.counts.push_back(count_at(slot));
  return side;
}

void Histogram::add_side(bool negative, const Side& side) {
  if (side.counts.empty()) return;
  if (side.first_key + side.counts.size() > infinity_key) fail("its histogram reaches beyond the largest float");
  make_room(negative, side.first_key + side.counts.size() - 1);
  const std::uint32_t first = first_key_.at(negative ? 1 : 0);
  for (std::size_t i = 0; i < side.counts.size(); ++i) {
    if (side.first_key + i < first) continue;
    const std::size_t slot = first_slot(negative) + side.first_key + i - first;
    const std::uint64_t count = count_at(slot) + side.counts[i];
    low_[slot] = static_cast<std::uint16_t>(count);
    high_[slot] = count >> 16U;
  }
}

std::vector<Histogram::Bin> Histogram::bins(std::uint64_t total) const {
  std::vector<Bin> all;
  std::ptrdiff_t negatives = 0;
  for (const bool negative : {true, false}) {
    negatives = std::ssize(all);
    std::ranges::reverse(all);
    const auto [first, counts] = side(negative);
    for (std::uint32_t i = 0; i < counts.size(); ++i) {
      if (counts[i] == 0) continue;
      const double inner = magnitude_of(first + i);
      const double outer = magnitude_of(first + i + 1);
      all.push_back({negative ? -outer : inner, negative ? -inner : outer, static_cast<double>(counts[i])});
      total -= std::min(total, counts[i]);
    }
  }
  if (total > 0) all.insert(all.begin() + negatives, {0, 0, static_cast<double>(total)});
  return all;
}

}  // namespace bitwright
