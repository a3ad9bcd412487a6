#include "console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>
#include <utility>

#include "bitwright/core/text.h"

namespace bitwright::cli {

Console::Console() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Console::progress(std::string_view stage, std::size_t done, std::size_t total) {
  using namespace std::chrono_literals;
  OverallProgress::progress(stage, done, total);
  if (Clock::now() - last_shown_ < (is_terminal_ ? 100ms : 2000ms)) return;
  last_shown_ = Clock::now();
  showing_progress_ = is_terminal_;
  std::cerr << (is_terminal_ ? "\r\033[K" + line() : line() + "\n");
}

void Console::say(std::string_view kind, const std::string& message) {
  clear_progress();
  std::cerr << fmt::format("{}: {}\n", kind, printable(message));
}

void Console::clear_progress() {
  if (std::exchange(showing_progress_, false)) std::cerr << "\r\033[K";
}

}  // namespace bitwright::cli
