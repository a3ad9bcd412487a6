#include "bitwright/search/mixed_precision_knapsack/mix_times.h"

#include <algorithm>

#include "bitwright/measure/kept_times.h"

namespace bitwright {

/// A checkpoint stores these.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelTimes, sites, conversions, whole)

std::string key_of(const Space& space) {
  std::string text;
  for (const Mapping& slot : space.slots()) text += to_string(slot);
  for (const Space::Site& site : space.sites()) {
    text += space.model().label(site.node);
    for (const Space::Option& option : site.options) text += to_string(option.config);
  }
  return digest(text);
}

std::vector<Precision> MixTimes::pattern_of(const Assignment& assignment) const {
  std::vector<Precision> pattern;
  for (std::size_t site = 0; site < assignment.size(); ++site)
    pattern.push_back(info(space_.option(assignment, site).precision()).runs_as);
  return pattern;
}

bool MixTimes::computes_in_float(const Assignment& assignment) const {
  return std::ranges::all_of(pattern_of(assignment), runs_as_float);
}

template <class Measure>
std::invoke_result_t<Measure> MixTimes::remember_time(const std::string& key, const Measure& measure) {
  return trials_.checkpoint().remember(key + machine_key(job_.backend()),
                                       [&] { return KeptTimes::recall(job_.kept_times, key, measure); });
}

void MixTimes::profile(Estimate& estimate, std::vector<Trial>& timed) {
  std::vector<std::size_t> slots;
  std::map<std::vector<Precision>, std::size_t> positions{{std::vector(space_.sites().size(), Kernel{}.precision), 0}};
  for (std::size_t slot = 0; slot < space_.slots().size(); ++slot) {
    if (!positions.emplace(pattern_of(space_.under(slot)), positions.size()).second) continue;
    slots.push_back(slot);
  }
  const auto times = remember_time("kernels of " + key_of(space_), [&] {
    std::vector<Model> models{space_.model()};
    for (const std::size_t slot : slots)
      models.push_back(job_.backend().write(space_.model(), space_.planned(slot).plan).model);
    const Samples& samples = job_.split.timing;
    const Batch batch = samples.dataset->read(samples.indices.at(samples.indices.size() / 2));
    return time_kernels(space_.model(), space_.positions(), models, batch, job_.evaluator, job_.context);
  });
  if (times.at(0).sites.size() != space_.sites().size() || times[0].whole == 0)
    throw Refused("the runtime refuses the rewritten float model");
  std::vector<KernelTimes> by_slot;
  for (std::size_t slot = 0; slot < space_.slots().size(); ++slot)
    by_slot.push_back(times.at(positions.at(pattern_of(space_.under(slot)))));
  estimate.set_times(times[0], by_slot);
  float_time_ = times[0].whole;
  trials_.set_float_speedup(1 / float_time_);
  for (const std::size_t slot : slots) {
    const double time = by_slot[slot].whole;
    if (time > 0) known_times_[pattern_of(space_.under(slot))] = time;
    timed.push_back({global_precision(space_.slots()[slot]),
                     time == 0            ? "the runtime refuses it"
                     : time < float_time_ ? "timed, kernel by kernel"
                                          : trials_.too_slow_text(),
                     {},
                     time > 0 ? std::optional(1 / time) : std::nullopt,
                     {},
                     census_of(space_.planned(slot).plan)});
  }
}

double MixTimes::time_of(const Assignment& assignment) {
  if (computes_in_float(assignment)) return float_time_;
  if (const auto known = known_times_.find(pattern_of(assignment)); known != known_times_.end()) return known->second;
  const Mix mix = space_.mix_of(assignment, [](std::size_t) { return ""; });
  return remember_time("time of " + digest(to_string(mix.mapping)), [&] {
    Candidate candidate = lower_candidate(job_, plan_candidate(job_, mix.mapping, trials_.objective().plan_options));
    try {
      measure_speed(job_, candidate);
    } catch (const Refused&) {
      return 2 * float_time_;
    }
    return 1 / candidate.verdict.speed.value_or(Speed{1, 1}).speedup();
  });
}

}  // namespace bitwright
