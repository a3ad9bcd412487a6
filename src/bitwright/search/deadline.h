/// Ending a search in time.
#pragma once

#include <chrono>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "bitwright/core/monitor.h"

namespace bitwright {

/// The search has used up its time or its trials. What it has found stands.
class OutOfTime : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Passes all on to another monitor. Once the time is up, the next progress throws `OutOfTime`.
class Deadline : public Monitor {
 public:
  explicit Deadline(Monitor& listener) : listener_(listener) {}

  /// Both are in seconds since it was made.
  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void set(double seconds) { end_ = seconds; }
  bool is_set() const { return std::isfinite(end_); }
  void lift() { end_ = std::numeric_limits<double>::infinity(); }

  /// Does work that no result can do without, even if the time is up.
  void ignoring(const auto& work) {
    const double end = std::exchange(end_, std::numeric_limits<double>::infinity());
    work();
    end_ = end;
  }

  void note(const std::string& message) override { listener_.note(message); }
  void warn(const std::string& message) override { listener_.warn(message); }
  void phase(double share, double loops) override { listener_.phase(share, loops); }
  void progress(std::string_view stage, std::size_t done, std::size_t total) override {
    listener_.progress(stage, done, total);
    if (done < total && elapsed() > end_) throw OutOfTime("the time limit");
  }

 private:
  using Clock = std::chrono::steady_clock;

  Monitor& listener_;
  Clock::time_point start_ = Clock::now();
  double end_ = std::numeric_limits<double>::infinity();
};

}  // namespace bitwright
