/// Builds mixes, measures them on the real runtime, and knows the best so far.
#pragma once

#include <deque>
#include <limits>

#include "bitwright/measure/cost_model.h"
#include "bitwright/search/checkpoint.h"
#include "bitwright/search/deadline.h"
#include "bitwright/search/goal.h"
#include "bitwright/search/outcome.h"
#include "bitwright/search/space.h"

namespace bitwright {

struct SearchObjective {
  /// Each node finds each of its candidates in one of these mappings.
  std::vector<Mapping> candidates;
  std::vector<Goal> goals;
  SafetyMargin margin;
  /// The reports of trials call the goals so.
  std::string goal_name = "the goal";
  ModelMetric metric;
  Aim aim = Aim::latency;
  std::optional<double> min_speedup;
  std::optional<std::uint64_t> max_bytes;
  std::optional<std::uint64_t> max_memory;
  /// The most accurate model within the limits wins, and the aim only says which cost they are about.
  bool minimizes_error = false;
  /// A mix that does not compute in float must be this many times as fast as one that does.
  std::optional<double> least_gain;
  /// It must also be this fast if its dynamic ranges make it worse in batches.
  double least_gain_if_batches_lose = 0;
  PlanOptions plan_options;
  /// Models are judged on these.
  Samples samples;
  /// A mix that misses only the margin is judged again on these, if they are more.
  Samples more_samples;
  /// They are counted when they are first needed, unless they are given.
  std::optional<MacCounts> macs;
  std::size_t most_trials = std::numeric_limits<std::size_t>::max();
  /// A model that is close to the goals then beats one that breaks a limit.
  bool prefers_limits = true;
  bool keeps_plans = false;

  bool needs_times() const { return aim == Aim::latency || min_speedup || least_gain; }
  /// The aim's cost counts 1, and the others break ties.
  Costs weights() const;
  /// Returns the candidate whose global precision loses least.
  const Mapping& most_exact() const;
};

/// A checkpoint stores this much of a trial, which holds for any goal.
struct Figures {
  Census layers;
  std::vector<StepReport> steps;
  Quality quality;
  std::optional<double> speedup;
  std::uint64_t bytes = 0;
  double bit_ops = 0;
  /// It is 0 unless memory is limited.
  std::uint64_t memory = 0;
  /// It says why the runtime refused it, if it did.
  std::string failure;
  double seconds_to_build = 0;

  bool computes_in_float() const;
  /// `float_speedup` is that of the rewritten float model.
  bool gains_too_little(const SearchObjective& objective, double float_speedup) const;
};

struct Point {
  Mix mix;
  Figures figures;
  std::optional<Scored> scored;
  /// A checkpoint gave the score.
  bool is_resumed = false;
  std::vector<GoalResult> results;
  std::optional<PortablePlan> plan;

  /// Returns the least slack of any goal, in that goal's unit.
  double slack() const;
  /// Returns nothing unless the goal that is furthest off is about noise.
  std::optional<double> slack_db() const;
  /// Returns the least slack of the goals that are about noise, whatever the others have.
  std::optional<double> slack_of_noise_db() const;
  bool is_accurate() const { return slack() >= 0; }
  /// Returns true if the trial meets every goal when the safety margin is ignored.
  bool is_close() const;
  /// Returns the figure of the first goal, or else the SQNR.
  double score() const;
  /// Returns that, negated if lower is better.
  double merit() const;
};

/// Each entry is the bits of a kernel's weights, and where its ranges come from.
using KernelKinds = std::set<std::pair<int, Ranges>>;

class Trials {
 public:
  Trials(const Job& job, SearchObjective objective, Checkpoint& checkpoint, Deadline& deadline);

  const Job& job() const { return job_; }
  const SearchObjective& objective() const { return objective_; }
  Checkpoint& checkpoint() const { return checkpoint_; }
  const MacCounts& macs();
  bool is_pressed() const { return deadline_.is_set(); }
  double float_bytes() const { return float_bytes_; }
  /// All models that compute in float are as fast, so one timing serves them.
  void set_float_speedup(double speedup) { float_speedup_ = speedup; }

  /// Each mix is measured once. Throws `OutOfTime` if there is no time for it, or no trial left.
  const Point& measure(const Mix& mix) { return add(mix, false, true); }
  /// It does not refine, and does not count as a trial. Unless it `scores`, the metric is not asked.
  const Point& measure_plainly(const Mix& mix, bool scores = true) { return add(mix, true, scores); }
  /// Builds the mix as it would be measured. Its steps are those decided for its kind, or else are judged now.
  Candidate build(const Mix& mix);
  /// Returns the very model of a point, which stays valid until the next call.
  Candidate& candidate_of(const Point& point);
  Candidate take(const Point& point);

  const std::deque<Point>& points() const { return points_; }
  /// Returns null before the first trial.
  const Point* best() const;
  bool is_within_limits(const Point& point) const { return excess_of(point) == 0; }
  bool is_too_slow(const Point& point) const;
  /// Speeds are against the user's model, which the rewrites alone may beat. This then says so.
  std::string too_slow_text() const;
  Costs costs_of(const Point& point) const;
  /// Returns what the search minimizes.
  double objective_of(const Point& point) const;

  /// Adds each point to those that were only timed, and drops those of them that were measured after all.
  void add_reports(std::vector<Trial>& timed, const Point& chosen) const;
  /// Returns the points that no other beats in both score and cost.
  std::vector<const Point*> unbeaten() const;
  std::vector<FrontierPoint> frontier(const Point& chosen);

 private:
  std::string key_of(const Mix& mix, bool is_plain) const;
  const Point& add(const Mix& mix, bool is_plain, bool scores);
  Candidate build(const Mix& mix, const std::vector<StepReport>* decided);
  Figures measure_figures(Candidate& candidate, const std::string& key, double started);
  bool misses_only_the_margin(const Quality& quality) const;
  Scored score(Point& point, const std::string& key);
  Trial report_of(const Point& point, const Point& chosen) const;
  /// Returns an empty text if the point meets the goals and the limits.
  std::string objection_to(const Point& point) const;
  double excess_of(const Point& point) const;

  const Job& job_;
  SearchObjective objective_;
  Checkpoint& checkpoint_;
  Deadline& deadline_;
  double float_bytes_;
  std::optional<double> float_speedup_;
  std::map<KernelKinds, std::vector<StepReport>> decisions_;
  std::deque<Point> points_;
  std::map<std::string, const Point*> by_key_;
  /// Only the models of the best point, and of the last that was asked for, are kept.
  std::map<const Point*, Candidate> built_;
  std::size_t new_trials_ = 0;
};

Census census_of(const Plan& plan);

}  // namespace bitwright
