#include "bitwright/core/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace bitwright {

void OverallProgress::phase(double share, double loops) {
  if (begin_ == 0) start_ = std::chrono::steady_clock::now();
  share_ = begin_ = end_;
  end_ = begin_ + share * (1 - reserved_ - begin_);
  if (share == 1) reserved_ = 0;
  loops_ = loops;
  ended_loops_ = 0;
  stage_.clear();
}

void OverallProgress::progress(std::string_view stage, std::size_t done, std::size_t total) {
  if (!stage_.empty() && (stage != stage_ || done < done_)) ++ended_loops_;
  stage_ = stage;
  done_ = done;
  total_ = total;
  const double own = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0;
  const double expected = (ended_loops_ + own) / loops_;
  // A phase may have more loops than it expected, so the bar slows down before it reaches the end.
  const double part = expected < 0.8 ? expected : 1 - 0.2 * std::exp(2 * (0.8 - expected));
  share_ = std::max(share_, begin_ + part * (end_ - begin_));
}

std::string OverallProgress::line() const {
  constexpr std::size_t width = 24;
  const double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  const bool knows_pace = begin_ > 0 && spent >= 1 && share_ > reading_share;
  return fmt::format(
      "[{:{}}] {:2.0f}% {} {}{}{}", std::string(static_cast<std::size_t>(width * share_), '#'), width,
      std::floor(100 * share_), stage_, done_, total_ > 0 ? fmt::format("/{}", total_) : "",
      knows_pace ? fmt::format(", about {:.0f} s left", std::ceil(spent * (1 - share_) / (share_ - reading_share)))
                 : "");
}

}  // namespace bitwright
