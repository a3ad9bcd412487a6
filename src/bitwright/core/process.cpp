#include "bitwright/core/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "bitwright/core/build_info.h"
#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"

namespace bitwright {

namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// A shell in a process group of its own. The group ends when this object goes, or our process does, however it dies.
class Shell {
 public:
  Shell(std::string_view command, std::span<const Path> arguments, const Path& output) {
    if (!open_private_pipe(lifeline_.data())) fail("it cannot be started; close some files");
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
    std::vector<std::string> words{
        "sh", "-c",
        fmt::format("( {{ read -r _ <&9; kill -KILL 0; }} 2>&- & )\nexec 9<&-\n{} \"$@\"", trimmed(command)), "sh"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    const std::vector<char*> pointers = pointers_to(words);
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
  void wait(const std::function<void()>& while_waiting) {
    if (error_ != 0) fail("it cannot be started ({})", std::generic_category().message(error_));
    int status = 0;
    while (waitpid(process_, &status, WNOHANG) == 0) {
      while_waiting();
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    process_ = 0;
    if (WIFSIGNALED(status)) fail("it was killed by signal {}", WTERMSIG(status));
    if (WEXITSTATUS(status) != 0) fail("it exited with status {}", WEXITSTATUS(status));
  }

 private:
  std::array<int, 2> lifeline_{};
  pid_t process_ = 0;
  int error_ = 0;
};

}  // namespace

std::string run_shell_command(std::string_view command, std::span<const Path> arguments,
                              const std::function<void()>& while_waiting) {
  const TemporaryFolder folder;
  const Path output = folder.path() / "printed";
  Shell(command, arguments, output).wait(while_waiting);
  const Bytes file = FileStamp::of(output).size > 0 ? map_file(output) : Bytes{};
  const std::string_view printed = trimmed(file.view);
  return std::string(trimmed(printed.substr(printed.find_last_of("\r\n") + 1)));
}

std::string find_python(const Path& named) {
  if (!named.empty()) return named;
  if (const char* variable = std::getenv("BITWRIGHT_PYTHON"); variable && *variable != '\0') return variable;
  std::error_code ignored;
  return std::string(std::filesystem::exists(built_with_python(), ignored) ? built_with_python() : "python3");
}

bool run_program(std::vector<std::string> words, const Path& output, const std::stop_token& stop) {
  const std::vector<char*> pointers = pointers_to(words);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  pid_t process = 0;
  const int error = posix_spawnp(&process, pointers[0], &files, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int status = 0;
  while (error == 0 && waitpid(process, &status, WNOHANG) == 0) {
    if (stop.stop_requested()) kill(process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (stop.stop_requested()) throw Cancelled();
  return error == 0 && status == 0;
}

}  // namespace bitwright
