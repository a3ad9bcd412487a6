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
  constexpr std::size_t bar_width = 30;
  if (stage != stage_ || done == 0) {
    stage_ = stage;
    stage_start_ = Clock::now();
  }
  if (done >= total) return clear_progress();
  if (Clock::now() - last_shown_ < (is_terminal_ ? 100ms : 2000ms)) return;
  last_shown_ = Clock::now();
  showing_progress_ = is_terminal_;
  const std::string bar(bar_width * done / total, '#');
  const std::string count = fmt::format("{}/{}{}", done, total, time_left(done, total));
  std::cerr << (is_terminal_ ? fmt::format("\r\033[K{} [{:{}}] {}", stage, bar, bar_width, count)
                             : fmt::format("{} {}\n", stage, count));
}

std::string Console::time_left(std::size_t done, std::size_t total) const {
  const double spent = std::chrono::duration<double>(Clock::now() - stage_start_).count();
  if (done == 0 || spent < 1) return "";
  return fmt::format(", about {:.0f} s left", spent * static_cast<double>(total - done) / static_cast<double>(done));
}

void Console::say(std::string_view kind, const std::string& message) {
  clear_progress();
  std::cerr << fmt::format("{}: {}\n", kind, printable(message));
}

void Console::clear_progress() {
  if (std::exchange(showing_progress_, false)) std::cerr << "\r\033[K";
}

}  // namespace bitwright::cli
