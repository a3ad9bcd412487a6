#include "bitwright/core/block_search.h"

#include <array>

// Highway compiles this file once per instruction set. These add no speed here, and SVE has no arrays of vectors.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bitwright/core/block_search.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bitwright::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, BlockSearch::column_multiple> tag;
using Vector = hn::Vec<decltype(tag)>;

/// The tries of one batch are independent, which keeps the processor's pipelines full.
constexpr std::size_t batch = 4;

struct Grid {
  Vector scale;
  Vector zero;
};

/// It searches as many columns as a vector has lanes.
class ColumnSearch {
 public:
  ColumnSearch(const BlockSearch& search, std::size_t column)
      : search_(search), column_(column), last_(hn::Set(tag, static_cast<float>((1 << search.bits) - 1))) {}

  void run() {
    find_range();
    auto least = hn::Set(tag, hwy::HighestValue<float>());
    Grid best = grid(1, 0);
    const std::size_t step = search_.is_symmetric ? batch : batch / 2;
    for (std::size_t first = 0; first < search_.shares.size(); first += step) {
      std::array<Grid, batch> grids{};
      for (std::size_t i = 0; i < batch; ++i) grids.at(i) = grid(search_.shares[first + i % step], i / step);
      const std::array<Vector, batch> losses = round(grids);
      for (std::size_t i = 0; i < batch; ++i) {
        const auto wins = hn::Lt(losses.at(i), least);
        least = hn::IfThenElse(wins, losses.at(i), least);
        best = {hn::IfThenElse(wins, grids.at(i).scale, best.scale), hn::IfThenElse(wins, grids.at(i).zero, best.zero)};
      }
    }
    keep(best, round({best, best, best, best})[0]);
  }

 private:
  std::size_t at(std::size_t row) const { return row * search_.columns + column_; }
  Vector coupling(std::size_t row, std::size_t later) const {
    return hn::Set(tag, search_.couplings[row * search_.stride + later]);
  }

  /// The range is of the values that the weights would take if they were not rounded.
  void find_range() {
    for (std::size_t row = search_.rows; row-- > 0;) {
      auto owed = hn::LoadU(tag, search_.errors + at(row));
      for (std::size_t later = row + 1; later < search_.rows; ++later)
        owed = hn::MulAdd(coupling(row, later), errors_[later][0], owed);
      errors_[row][0] = hn::Neg(owed);
      const auto value = hn::Add(hn::LoadU(tag, search_.weights + at(row)), owed);
      low_ = hn::Min(low_, value);
      high_ = hn::Max(high_, value);
    }
  }

  /// The zero point is the one below the range's middle, or the next `above` it.
  Grid grid(float share, std::size_t above) const {
    const hn::RebindToUnsigned<decltype(tag)> bits;
    const auto half = hn::Set(tag, 0.5F);
    const auto steps = search_.is_symmetric ? hn::Sub(last_, hn::Set(tag, 1)) : last_;
    const auto reach = hn::Max(high_, hn::Neg(low_));
    const auto span = search_.is_symmetric ? hn::Add(reach, reach) : hn::Sub(high_, low_);
    auto scale = hn::Max(hn::Div(hn::Mul(span, hn::Set(tag, share)), steps), hn::Set(tag, 0x1p-23F));
    if (search_.has_half_scales) {
      scale =
          hn::BitCast(tag, hn::And(hn::Add(hn::BitCast(bits, scale), hn::Set(bits, 0x1000)), hn::Set(bits, ~0x1fffU)));
      scale = hn::Mul(hn::Round(hn::Mul(scale, hn::Set(tag, 0x1p24F))), hn::Set(tag, 0x1p-24F));
    }
    if (search_.is_symmetric) return {scale, hn::Ceil(hn::Mul(last_, half))};
    const auto middle = hn::Mul(hn::Sub(last_, hn::Div(hn::Add(low_, high_), scale)), half);
    return {scale,
            hn::Clamp(hn::Add(hn::Floor(middle), hn::Set(tag, static_cast<float>(above))), hn::Zero(tag), last_)};
  }

  std::array<Vector, batch> round(const std::array<Grid, batch>& grids) {
    std::array<Vector, batch> losses{};
    std::array<Vector, batch> inverses{};
    for (std::size_t i = 0; i < batch; ++i) inverses[i] = hn::Div(hn::Set(tag, 1), grids[i].scale);
    for (std::size_t row = search_.rows; row-- > 0;) {
      const auto weight = hn::LoadU(tag, search_.weights + at(row));
      const auto start = hn::Add(weight, hn::LoadU(tag, search_.errors + at(row)));
      std::array<Vector, batch> targets{start, start, start, start};
      for (std::size_t later = search_.rows - 1; later > row; --later) {
        const auto factor = coupling(row, later);
        HWY_UNROLL(4)
        for (std::size_t i = 0; i < batch; ++i) targets[i] = hn::MulAdd(factor, errors_[later][i], targets[i]);
      }
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < batch; ++i) {
        const auto code =
            hn::Clamp(hn::Round(hn::MulAdd(targets[i], inverses[i], grids[i].zero)), hn::Zero(tag), last_);
        const auto value = hn::Mul(hn::Sub(code, grids[i].zero), grids[i].scale);
        const auto left = hn::Sub(targets[i], value);
        losses[i] = hn::MulAdd(hn::Mul(left, left), hn::Set(tag, search_.costs[row]), losses[i]);
        errors_[row][i] = hn::Sub(weight, value);
        if (i == 0) codes_[row] = code;
      }
    }
    return losses;
  }

  void keep(const Grid& best, Vector loss) const {
    const hn::Rebind<std::uint8_t, decltype(tag)> bytes;
    for (std::size_t row = 0; row < search_.rows; ++row) {
      hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(codes_[row])), bytes, search_.codes + at(row));
      hn::StoreU(errors_[row][0], tag, search_.errors + at(row));
    }
    hn::StoreU(best.scale, tag, search_.scales + column_);
    hn::StoreU(best.zero, tag, search_.zero_points + column_);
    hn::StoreU(loss, tag, search_.losses + column_);
  }

  const BlockSearch& search_;
  std::size_t column_;
  Vector last_;
  Vector low_ = hn::Zero(tag);
  Vector high_ = hn::Zero(tag);
  std::array<std::array<Vector, batch>, BlockSearch::most_rows> errors_{};
  std::array<Vector, BlockSearch::most_rows> codes_{};
};

void search_columns(const BlockSearch& search) {
  for (std::size_t column = 0; column < search.columns; column += hn::Lanes(tag)) ColumnSearch(search, column).run();
}

}  // namespace
}  // namespace bitwright::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright {

HWY_EXPORT(search_columns);

void search_blocks(const BlockSearch& search) { HWY_DYNAMIC_DISPATCH(search_columns)(search); }

}  // namespace bitwright
#endif
