#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <thread>

#include "bitwright/core/error.h"
#include "options/words.h"

namespace bitwright {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

/// A shell in a process group of its own. The group ends when this object goes, or our process does, however it dies.
class Shell {
 public:
  Shell(std::string_view command, const Path& argument, const Path& output) {
    if (pipe2(lifeline_.data(), O_CLOEXEC) != 0) fail("it cannot be started; close some files");
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, lifeline_[0], 9);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    std::array<std::string, 5> words{
        "sh", "-c",
        fmt::format("( {{ read -r _ <&9; kill -KILL 0; }} 2>&- & )\nexec 9<&-\n{} \"$1\"", trimmed(command)), "sh",
        argument.string()};
    std::array<char*, words.size() + 1> pointers{};
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    error_ = posix_spawn(&process_, "/bin/sh", &files, &attributes, pointers.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
  }
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;

  ~Shell() {
    for (const int end : lifeline_) close(end);
    if (process_ > 0) waitpid(process_, nullptr, 0);
  }

  /// Throws `Error` unless it succeeds.
  void wait(Monitor& monitor) {
    if (error_ != 0) fail("it cannot be started ({})", std::generic_category().message(error_));
    int status = 0;
    while (waitpid(process_, &status, WNOHANG) == 0) {
      monitor.progress("running the metric", 0, 1);
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    process_ = 0;
    monitor.progress("running the metric", 1, 1);
    if (WIFSIGNALED(status)) fail("it was killed by signal {}", WTERMSIG(status));
    if (WEXITSTATUS(status) != 0) fail("it exited with status {}", WEXITSTATUS(status));
  }

 private:
  std::array<int, 2> lifeline_{};
  pid_t process_ = 0;
  int error_ = 0;
};

double last_number(std::string_view printed) {
  constexpr std::size_t most_shown = 80;
  printed = trimmed(printed);
  const std::string_view line = trimmed(printed.substr(printed.find_last_of("\r\n") + 1));
  double number = 0;
  const auto [end, error] = std::from_chars(line.begin(), line.end(), number);
  if (error != std::errc() || end != line.end())
    fail("its last line is '{}', and must be a number alone", line.substr(0, most_shown));
  return number;
}

}  // namespace

ModelMetric command_metric(const std::string& command) {
  const auto run = [command](const Path& model, Monitor& monitor) {
    const TemporaryFolder folder;
    const Path output = folder.path() / "printed";
    Shell(command, model, output).wait(monitor);
    return last_number(map_file(output).view);
  };
  return {run, command};
}

}  // namespace bitwright
