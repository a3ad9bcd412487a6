/// Turning the progress of a job's many loops into that of the whole job.
#pragma once

#include <chrono>
#include <string>

#include "bitwright/core/monitor.h"

namespace bitwright {

class OverallProgress : public Monitor {
 public:
  void reserve(double share) override { reserved_ = share; }
  void phase(double share, double loops) override;
  void progress(std::string_view stage, std::size_t done, std::size_t total) override;

  /// This runs from 0 to 1, and never falls.
  double share() const { return share_; }
  /// Returns a line such as "[####      ] 40% calibrating 12/80, about 9 s left".
  std::string line() const;

 private:
  /// Reading the inputs says nothing of the job's pace, which is taken from the end of that phase on.
  static constexpr double reading_share = 0.03;

  std::chrono::steady_clock::time_point start_;
  double reserved_ = 0;
  /// The present phase takes the job from the first share to the second. The first phase reads the inputs.
  double begin_ = 0;
  double end_ = reading_share;
  double loops_ = 2;
  double ended_loops_ = 0;
  double share_ = 0;
  std::string stage_;
  std::size_t done_ = 0;
  std::size_t total_ = 0;
};

}  // namespace bitwright
