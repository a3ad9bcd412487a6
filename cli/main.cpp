#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "arguments.h"
#include "bitwright/core/error.h"
#include "bitwright/core/files.h"
#include "bitwright/core/platform.h"
#include "bitwright/runtime/memory_probe.h"
#include "commands.h"
#include "console.h"

namespace {

constexpr int our_fault = 1;
constexpr int bad_input = 2;
constexpr int goal_missed = 3;

/// A thread of its own hears the signals, so that an interrupt is obeyed at once even deep inside the runtime.
void exit_cleanly_on_interrupt() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // What nohup has switched off stays off.
    if (signal != SIGHUP || std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {
      std::ignore = std::signal(signal, SIG_DFL);
      sigaddset(&signals, signal);
    }
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A file size limit then shows as a failed write, which is cleaned up.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  // Python, which may have started this program, leaves it ignored.
  std::ignore = std::signal(SIGPIPE, SIG_DFL);
  std::thread([signals] {
    int heard = 0;
    sigwait(&signals, &heard);
    if (!bitwright::abandon_temporary_files()) return;
    std::cerr << "\nerror: interrupted; no output was changed\n";
    _exit(bad_input);
  }).detach();
}

/// Libraries print to standard output: libonnx its warnings, and custom operators what they like. That goes to standard
/// error here, so that the result stands alone.
bitwright::cli::Outcome run_with_output_diverted(const bitwright::cli::Arguments& arguments,
                                                 bitwright::Monitor& monitor) {
  const int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const bitwright::cli::Outcome outcome = run_command(arguments, monitor);
  std::ignore = std::fflush(stdout);
  dup2(output, STDOUT_FILENO);
  return outcome;
}

}  // namespace

int main(int argc, char** argv) {
  bitwright::cli::Console console;
  try {
    if (argc == 3 && argv[1] == bitwright::memory_probe_flag) {
      bitwright::run_memory_probe(argv[2]);
      return 0;
    }
    bitwright::share_heaps();
    exit_cleanly_on_interrupt();
    const auto parsed = bitwright::cli::parse_arguments(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    const auto& arguments = std::get<bitwright::cli::Arguments>(parsed);
    const auto [printed, met_goal] =
        arguments.files.json == "-" ? run_with_output_diverted(arguments, console) : run_command(arguments, console);
    console.clear_progress();
    if (!(std::cout << printed).flush())
      bitwright::fail("cannot write to standard output; free some space or redirect it elsewhere");
    return met_goal ? 0 : goal_missed;
  } catch (const bitwright::Error& error) {
    console.say("error", error.what());
    return bad_input;
  } catch (const std::bad_alloc&) {
    console.say("error", "out of memory; use fewer --threads, or a smaller --batch-size");
    return bad_input;
  } catch (const std::exception& error) {
    console.say("internal error, a fault of Bitwright's", error.what());
    return our_fault;
  }
}
