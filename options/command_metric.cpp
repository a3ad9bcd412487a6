#include <charconv>

#include "bitwright/core/error.h"
#include "bitwright/core/process.h"
#include "options/words.h"

namespace bitwright {

ModelMetric command_metric(const std::string& command) {
  const auto run = [command](const Path& model, Monitor& monitor) {
    constexpr std::size_t most_shown = 80;
    const std::string line =
        run_shell_command(command, {&model, 1}, [&] { monitor.progress("running the metric", 0, 1); });
    monitor.progress("running the metric", 1, 1);
    double number = 0;
    const char* last = line.data() + line.size();
    if (const auto [end, error] = std::from_chars(line.data(), last, number); error != std::errc() || end != last)
      fail("its last line is '{}', and must be a number alone", line.substr(0, most_shown));
    return number;
  };
  return {run, command};
}

}  // namespace bitwright
