#include "bitwright/runtime/timing.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace bitwright {

std::vector<double> best_times(std::span<const Session> sessions, std::span<const Feeds> feeds, Monitor& monitor) {
  constexpr std::size_t least_rounds = 3;
  constexpr std::size_t most_rounds = 200;
  constexpr double enough_seconds = 0.4;
  std::vector best(sessions.size(), std::vector(feeds.size(), std::numeric_limits<double>::infinity()));
  double spent = 0;
  for (std::size_t round = 0; round < least_rounds || (spent < enough_seconds && round < most_rounds); ++round) {
    if (round < least_rounds) monitor.progress("timing", round, least_rounds);
    for (std::size_t session = 0; session < sessions.size(); ++session) {
      for (std::size_t feed = 0; feed < feeds.size(); ++feed) {
        const double seconds = sessions[session].time(feeds[feed]);
        best[session][feed] = std::min(best[session][feed], seconds);
        spent += seconds;
      }
    }
  }
  monitor.progress("timing", least_rounds, least_rounds);
  std::vector<double> means;
  means.reserve(best.size());
  for (const auto& times : best)
    means.push_back(std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()));
  return means;
}

}  // namespace bitwright
