/// Notes, warnings and progress on standard error.
#pragma once

#include <chrono>
#include <string>

#include "bitwright/core/progress.h"

namespace bitwright::cli {

/// On a terminal, progress is one line that is redrawn. In a log it is a line every few seconds.
class Console final : public OverallProgress {
 public:
  Console();

  void note(const std::string& message) override { say("note", message); }
  void warn(const std::string& message) override { say("warning", message); }
  void progress(std::string_view stage, std::size_t done, std::size_t total) override;
  void say(std::string_view kind, const std::string& message);
  void clear_progress();

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  bool showing_progress_ = false;
  Clock::time_point last_shown_ = Clock::now();
};

}  // namespace bitwright::cli
