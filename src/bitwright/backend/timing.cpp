#include "bitwright/backend/timing.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

namespace bitwright {

std::vector<double> best_times(std::span<const Executable* const> models, std::span<const Feeds> feeds,
                               Monitor& monitor) {
  constexpr std::size_t least_rounds = 3;
  constexpr std::size_t most_rounds = 200;
  constexpr double enough_seconds = 0.4;
  // Timing ends sooner once this many rounds in a row have lowered no model's best time.
  constexpr std::size_t steady_rounds = 5;
  constexpr double least_seconds = 0.05;
  std::vector best(models.size(), std::vector(feeds.size(), std::numeric_limits<double>::infinity()));
  double spent = 0;
  std::size_t last_gain = 0;
  for (std::size_t round = 0; round < least_rounds || (spent < enough_seconds && round < most_rounds); ++round) {
    if (spent > least_seconds && round > last_gain + steady_rounds) break;
    if (round < least_rounds) monitor.progress("timing", round, least_rounds);
    for (std::size_t model = 0; model < models.size(); ++model) {
      for (std::size_t feed = 0; feed < feeds.size(); ++feed) {
        const double seconds = models[model]->time(feeds[feed]);
        if (seconds < 0.98 * best[model][feed]) last_gain = round;
        best[model][feed] = std::min(best[model][feed], seconds);
        spent += seconds;
      }
    }
  }
  monitor.progress("timing", least_rounds, least_rounds);
  const auto count = static_cast<double>(feeds.size());
  return transformed(best, [&](const auto& times) { return std::reduce(times.begin(), times.end()) / count; });
}

Speed time_against(const Executable& reference, const Executable& candidate, const Samples& samples, Monitor& monitor) {
  constexpr std::size_t most_batches = 4;
  constexpr double enough_seconds = 0.1;
  const std::size_t count = std::min(most_batches, samples.indices.size());
  std::vector<Feeds> feeds;
  double seconds = 0;
  std::set<std::vector<Shape>> shapes;
  for (std::size_t i = 0; i < count && seconds < enough_seconds; ++i) {
    Feeds own = samples.dataset->read(samples.indices[i * samples.indices.size() / count]).inputs;
    // Batches of one shape take one time.
    if (!shapes.insert(transformed(own, [](const auto& input) { return input.second.shape(); })).second) continue;
    seconds += reference.time(feeds.emplace_back(std::move(own)));
  }
  const std::vector<double> times = best_times(std::vector{&reference, &candidate}, feeds, monitor);
  return {times[0], times[1]};
}

std::map<std::string, KernelTime> profile_kernels(const Model& model, const Feeds& feeds, const Backend& backend) {
  constexpr int runs = 4;
  const auto executable = backend.load(model, {.is_input = true, .profiles = true});
  for (int run = 0; run < runs; ++run) executable->run(feeds);
  std::map<std::string, KernelTime> best;
  double least = std::numeric_limits<double>::infinity();
  for (const std::vector<KernelRun>& run : executable->end_profile()) {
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
