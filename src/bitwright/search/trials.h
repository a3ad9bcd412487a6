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

/// What a search is for.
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
  /// A mix that does not compute in float must be this many times as fast as one that does.
  std::optional<double> least_gain;
  PlanOptions plan_options;
  /// Those that models are judged on.
  Samples samples;
  std::size_t most_trials = std::numeric_limits<std::size_t>::max();
  /// Whether it is better to be close to the goals than to break a limit.
  bool prefers_limits = true;
  /// Whether each point keeps its plan.
  bool keeps_plans = false;

  bool needs_times() const { return aim == Aim::latency || min_speedup || least_gain; }
  /// The aim's cost counts 1, and the others break ties.
  Costs weights() const;
  /// Returns the candidate whose global precision loses least.
  const Mapping& most_exact() const;
};

/// What is stored of a trial. It holds for any goal.
struct Figures {
  Census layers;
  std::vector<StepReport> steps;
  Quality quality;
  std::optional<double> speedup;
  std::uint64_t bytes = 0;
  double bit_ops = 0;
  /// Why the runtime refused it, if it did.
  std::string failure;
  double seconds_to_build = 0;

  bool computes_in_float() const;
};

struct Point {
  Mix mix;
  Figures figures;
  std::optional<Scored> scored;
  /// Whether a checkpoint gave the score.
  bool is_resumed = false;
  std::vector<GoalResult> results;
  std::optional<PortablePlan> plan;

  /// The least of any goal's, in that goal's unit.
  double slack() const;
  /// Empty unless the goal that is furthest off is about noise.
  std::optional<double> slack_db() const;
  bool is_accurate() const { return slack() >= 0; }
  /// Whether it meets the goals, but for margin.
  bool is_close() const;
  /// Of the first goal, or else the SQNR.
  double score() const;
};

/// Each entry is the bits of a kernel's weights, and where its ranges come from.
using KernelKinds = std::set<std::pair<int, Ranges>>;

class Trials {
 public:
  Trials(const Job& job, SearchObjective objective, Checkpoint& checkpoint, Deadline& deadline);

  const Job& job() const { return job_; }
  const SearchObjective& objective() const { return objective_; }
  Checkpoint& checkpoint() const { return checkpoint_; }
  const MacCounts& work();
  bool is_pressed() const { return deadline_.is_set(); }
  double float_bytes() const { return float_bytes_; }
  /// Of a model that computes in float, where that is known from elsewhere.
  void set_float_speedup(double speedup) { float_speedup_ = speedup; }

  /// Each mix is measured once. Throws `OutOfTime` if there is no time for it, or no trial left.
  const Point& measure(const Mix& mix);
  /// The same without refining, and without counting as a trial. If it does not `score`, the metric is not asked.
  const Point& measure_plainly(const Mix& mix, bool scores = true);
  /// The mix as it would be measured, with the steps that are decided for its kind or else judged now.
  Candidate build(const Mix& mix);
  /// The very model of a point, which stays valid until the next call.
  Candidate& candidate_of(const Point& point);
  Candidate take(const Point& point);

  const std::deque<Point>& points() const { return points_; }
  /// Null before the first.
  const Point* best() const;
  /// Whether it keeps the limits on speed and size.
  bool is_within_limits(const Point& point) const { return excess_of(point) == 0; }
  bool is_too_slow(const Point& point) const;
  Costs costs_of(const Point& point) const;
  /// What the search minimizes.
  double objective_of(const Point& point) const;

  /// Adds each point to those that were only timed, and drops those of them that were measured after all.
  void add_reports(std::vector<Trial>& timed, const Point& chosen) const;
  /// Those that no other beats in both score and cost.
  std::vector<const Point*> unbeaten() const;
  std::vector<FrontierPoint> frontier(const Point& chosen);

 private:
  const Point& add(const Mix& mix, bool is_plain, bool scores);
  Candidate build(const Mix& mix, const std::vector<StepReport>* decided);
  Figures measure_figures(Candidate& candidate, double started);
  Scored score(Point& point, const std::string& key);
  Trial report_of(const Point& point, const Point& chosen) const;
  /// Empty if it meets the goals and the limits.
  std::string objection_to(const Point& point) const;
  double excess_of(const Point& point) const;

  const Job& job_;
  SearchObjective objective_;
  Checkpoint& checkpoint_;
  Deadline& deadline_;
  double float_bytes_;
  std::optional<MacCounts> work_;
  std::optional<double> float_speedup_;
  std::map<KernelKinds, std::vector<StepReport>> decisions_;
  std::deque<Point> points_;
  std::map<std::string, const Point*> by_key_;
  /// That of the best point, and of the last that was asked for.
  std::map<const Point*, Candidate> built_;
  std::size_t new_trials_ = 0;
};

/// Of its layers.
Census census_of(const Plan& plan);

}  // namespace bitwright
