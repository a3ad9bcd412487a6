/// Notes, warnings and progress on standard error.
#pragma once

#include <chrono>
#include <string>

#include "bitwright/core/monitor.h"

namespace bitwright::cli {

/// On a terminal, progress is one line that is redrawn. In a log it is a line every few seconds.
class Console final : public Monitor {
 public:
  Console();

  void note(const std::string& message) override { say("note", message); }
  void warn(const std::string& message) override { say("warning", message); }
  void progress(std::string_view stage, std::size_t done, std::size_t total) override;
  void say(std::string_view kind, const std::string& message);

 private:
  using Clock = std::chrono::steady_clock;

  void clear_progress();

  /// ", about 12 s left"; or nothing, until the stage has shown its pace.
  std::string time_left(std::size_t done, std::size_t total) const;

  bool is_terminal_;
  std::string stage_;
  Clock::time_point stage_start_;
  bool showing_progress_ = false;
  Clock::time_point last_shown_ = Clock::now();
};

}  // namespace bitwright::cli
