#include "bindings.h"

namespace bitwright::python {

using namespace nb::literals;

void PolledMonitor::progress(std::string_view stage, std::size_t done, std::size_t total) {
  throw_if_stopped();
  const std::scoped_lock lock(mutex_);
  OverallProgress::progress(stage, done, total);
  progress_ = {std::string(stage), done, total};
  line_ = line();
}

std::string PolledMonitor::latest_line() {
  const std::scoped_lock lock(mutex_);
  return line_;
}

std::tuple<std::string, std::size_t, std::size_t> PolledMonitor::latest_progress() {
  const std::scoped_lock lock(mutex_);
  return progress_;
}

nb::list PolledMonitor::take_messages() {
  std::unique_lock lock(mutex_);
  const auto messages = std::exchange(messages_, {});
  lock.unlock();
  nb::list taken;
  for (const auto& [is_warning, message] : messages) taken.append(nb::make_tuple(is_warning, to_python(message)));
  return taken;
}

void PolledMonitor::throw_if_stopped() const {
  if (stop.stop_requested()) throw Cancelled();
}

void PolledMonitor::say(bool is_warning, const std::string& message) {
  const std::scoped_lock lock(mutex_);
  messages_.emplace_back(is_warning, message);
}

void bind_context(const nb::module_& module) {
  nb::class_<PolledMonitor>(module, "Monitor")
      .def(nb::init<>())
      .def("stop", [](PolledMonitor& monitor) { monitor.stop.request_stop(); })
      .def("is_stopped", [](const PolledMonitor& monitor) { return monitor.stop.stop_requested(); })
      .def("progress", &PolledMonitor::latest_progress)
      .def("line", &PolledMonitor::latest_line)
      .def("take_messages", &PolledMonitor::take_messages);

  nb::class_<Context>(module, "Context")
      .def(
          "__init__",
          [](Context* self, PolledMonitor& monitor, const Settings& settings, const Path& library,
             const std::vector<Path>& packages) {
            RuntimeOptions options = settings.runtime;
            options.library = library;
            options.packages = packages;
            new (self) Context{Runtime(options), settings.threads, monitor, monitor.stop.get_token()};
          },
          "monitor"_a, "settings"_a, "library"_a, "packages"_a, nb::keep_alive<1, 2>());
}

}  // namespace bitwright::python
