#include "bitwright/runtime/profile.h"

#include <limits>
#include <utility>

#include "bitwright/core/json.h"

namespace bitwright {

std::vector<std::vector<KernelRun>> profiled_runs(const Session& session) {
  const Path path = session.end_profile();
  const Bytes file = FileStamp::of(path).size > 0 ? map_file(path) : Bytes{};
  // The runtime does not check its writes.
  if (!file.view.ends_with("\n]\n")) refuse_full_temporary_folder("the runtime's profile");
  // The runtime does not escape the names of nodes, so some models give no valid JSON.
  const auto events = nlohmann::json::parse(file.view, nullptr, false);
  if (!events.is_array()) return {};
  std::vector<std::vector<KernelRun>> runs;
  std::vector<KernelRun> current;
  for (const auto& event : events) {
    const std::string name = event.value("name", "");
    const std::string op = event.contains("args") ? event["args"].value("op_name", "") : "";
    // The nodes inside these have events of their own.
    if (name.ends_with("_kernel_time") && op != "If" && op != "Loop" && op != "Scan")
      current.push_back({name, op, event.value("dur", 0.0) / 1e6});
    if (name == "model_run") runs.push_back(std::exchange(current, {}));
  }
  return runs;
}

std::map<std::string, KernelTime> profile_kernels(const Model& model, const Feeds& feeds, const Context& context) {
  constexpr int runs = 4;
  const TemporaryFolder folder;
  const Session session = context.open(model, {.profile_folder = folder.path()});
  for (int run = 0; run < runs; ++run) run_on_samples(session, feeds);
  std::map<std::string, KernelTime> best;
  double least = std::numeric_limits<double>::infinity();
  for (const std::vector<KernelRun>& run : profiled_runs(session)) {
    std::map<std::string, KernelTime> times;
    double seconds = 0;
    for (const KernelRun& kernel : run) {
      ++times[kernel.op].calls;
      times[kernel.op].seconds += kernel.seconds;
      seconds += kernel.seconds;
    }
    if (seconds < least) best = times;
    least = std::min(least, seconds);
  }
  return best;
}

}  // namespace bitwright
