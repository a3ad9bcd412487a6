#include "bitwright/search/trials.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/measure/kept_times.h"
#include "bitwright/measure/verdict.h"
#include "bitwright/quant/support.h"
#include "bitwright/search/stored_figures.h"

namespace bitwright {
namespace {

constexpr double worst_slack = -1e9;

/// Steps do alike on mixes that have the same kinds of kernel.
KernelKinds kinds_in(const Mix& mix) {
  KernelKinds kinds;
  for (const Config& config : mix.mapping.configs()) {
    const PrecisionInfo& row = info(config.precision_or_float());
    // The width of activations makes little difference.
    if (!runs_as_float(row.precision)) kinds.emplace(row.weights.bits, row.ranges);
  }
  return kinds;
}

double cost_for(Aim aim, const Costs& costs) {
  return aim == Aim::latency ? costs.time : aim == Aim::size ? costs.size : costs.bit_ops;
}

std::vector<std::string> misses_of(const Point& point) {
  std::vector<std::string> misses;
  for (const GoalResult& result : point.results) {
    if (result.goal.is_floor && result.goal.kind == Goal::Kind::of_metric && result.slack(result.with_margin) < 0)
      misses.push_back(
          fmt::format("{} {}", result.goal.task_metric()->title, figure_text(result.goal.metric, result.value)));
  }
  return misses;
}

}  // namespace

Costs SearchObjective::weights() const {
  if (aim == Aim::latency) return {1, 0.05, 0};
  return aim == Aim::size ? Costs{0, 1, 0} : Costs{0, 1e-5, 1};
}

const Mapping& SearchObjective::most_exact() const {
  return *std::ranges::max_element(candidates, {}, [](const Mapping& slot) {
    const PrecisionInfo& row = info(global_precision(slot));
    return std::pair{row.weights, row.activations};
  });
}

bool Figures::computes_in_float() const {
  return std::ranges::all_of(layers, [](const auto& entry) { return runs_as_float(entry.first); });
}

bool Figures::gains_too_little(const SearchObjective& objective, double float_speedup) const {
  if (!objective.least_gain || !speedup || computes_in_float()) return false;
  const double gain = *speedup / std::max(float_speedup, 1.0);
  return gain < *objective.least_gain || (quality.batching && gain < objective.least_gain_if_batches_lose);
}

double Point::slack() const {
  double least = figures.failure.empty() ? -worst_slack : worst_slack;
  for (const GoalResult& result : results) least = std::min(least, result.slack(result.with_margin));
  return least;
}

bool Point::is_close() const {
  return std::ranges::all_of(results, [](const GoalResult& result) { return result.slack(result.value) >= 0; });
}

std::optional<double> Point::slack_db() const {
  const auto misses_a_count = [](const GoalResult& result) {
    return !result.slack_db() && result.slack(result.with_margin) < 0;
  };
  return std::ranges::any_of(results, misses_a_count) ? std::nullopt : slack_of_noise_db();
}

std::optional<double> Point::slack_of_noise_db() const {
  std::optional<double> least;
  for (const GoalResult& result : results) {
    if (const auto db = result.slack_db()) least = std::min(least.value_or(*db), *db);
  }
  return least;
}

double Point::score() const {
  if (scored && (results.empty() || results[0].goal.kind >= Goal::Kind::max_drop)) return scored->score;
  if (results.empty()) return figures.quality.sqnr_db.value_or(figures.quality.agreement.value_or(0));
  const Goal& first = results[0].goal;
  if (first.kind == Goal::Kind::max_drop) return figures.quality.accuracy.value_or(0);
  double worst = results[0].value;
  for (const GoalResult& result : results) {
    if (result.goal.task_metric() == first.task_metric() && (result.value < worst) == first.is_higher_better())
      worst = result.value;
  }
  return worst;
}

double Point::merit() const {
  return !results.empty() && results[0].goal.task_metric() && !results[0].goal.is_higher_better() ? -score() : score();
}

Census census_of(const Plan& plan) {
  Census census;
  for (const Kernel& kernel : plan.kernels) {
    if (kernel.is_layer) ++census[kernel.precision];
  }
  return census;
}

Trials::Trials(const Job& job, SearchObjective objective, Checkpoint& checkpoint, Deadline& deadline)
    : job_(job),
      objective_(std::move(objective)),
      checkpoint_(checkpoint),
      deadline_(deadline),
      float_bytes_(static_cast<double>(size_of(job.original()))) {}

const MacCounts& Trials::macs() {
  constexpr std::size_t most_batches = 2;
  if (objective_.macs) return *objective_.macs;
  return objective_.macs.emplace(
      count_macs(job_.prepared.model, objective_.samples.spread(most_batches), job_.context));
}

Candidate Trials::build(const Mix& mix, const std::vector<StepReport>* decided) {
  Candidate candidate = lower_candidate(job_, refine_candidate(job_, mix.mapping, objective_.plan_options, decided));
  for (Kernel& kernel : candidate.plan.kernels) {
    if (!mix.reasons.contains(kernel.node)) continue;
    kernel.is_layer = counts_as_layer(candidate.model, kernel.node);
    if (kernel.reason.kind == Reason::Kind::name_rule) kernel.reason = {mix.reasons.at(kernel.node)};
  }
  return candidate;
}

Candidate Trials::build(const Mix& mix) {
  const auto decided = decisions_.find(kinds_in(mix));
  return build(mix, decided == decisions_.end() ? nullptr : &decided->second);
}

Figures Trials::measure_figures(Candidate& candidate, const std::string& key, double started) {
  const Model& model = job_.prepared.model;
  Figures figures{.layers = census_of(candidate.plan),
                  .steps = candidate.steps,
                  .bytes = candidate.verdict.bytes,
                  .bit_ops = objective_.aim == Aim::bit_ops
                                 ? macs().bit_ops(model, candidate.plan) / std::max(macs().bit_ops(model, {}), 1.0)
                                 : 0,
                  .seconds_to_build = deadline_.elapsed() - started};
  try {
    figures.quality = job_.evaluator.score(load_candidate(job_, candidate), objective_.samples, "trying a mix");
    if (objective_.more_samples.indices.size() > objective_.samples.indices.size() &&
        misses_only_the_margin(figures.quality))
      figures.quality = job_.evaluator.score(load_candidate(job_, candidate), objective_.more_samples, "trying a mix");
    if (figures.computes_in_float()) figures.speedup = float_speedup_;
    if (objective_.needs_times() && !figures.speedup) {
      figures.speedup = KeptTimes::recall(job_.kept_times, key, [&] {
        measure_speed(job_, candidate);
        return candidate.verdict.speed.value_or(Speed{1, 1}).speedup();
      });
    }
    if (objective_.max_memory) {
      measure_memory(job_, candidate);
      if (!candidate.verdict.memory)
        fail("--max-memory: memory cannot be measured, as {}; or use --max-size",
             candidate.verdict.backend == default_backend
                 ? "the program 'bitwright' does not run from beside the library; install it again"
                 : "this back end does not tell it; give a --runner that prints memory_mb");
      figures.memory = candidate.verdict.memory.value_or(Memory{}).bytes;
    }
  } catch (const Refused& fault) {
    if (figures.layers.size() == 1 && !is_quantized(figures.layers.begin()->first)) throw;
    figures.failure = nlohmann::json(fault.what()).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return figures;
}

bool Trials::misses_only_the_margin(const Quality& quality) const {
  const Point point{.results = judge_goals(objective_.goals, quality, {}, objective_.margin)};
  return point.is_close() && !point.is_accurate();
}

Scored Trials::score(Point& point, const std::string& key) {
  const std::size_t resumed = checkpoint_.resumed();
  const auto measured = [&](const std::string& name, const std::function<const Model&()>& model) {
    return checkpoint_.remember(
        "score of " + name, [&] { return score_with(objective_.metric, model(), deadline_); }, true);
  };
  Scored scored;
  if (std::ranges::count(objective_.goals, Goal::Kind::max_drop, &Goal::kind) > 0)
    scored.float_score = measured("float", [&]() -> const Model& { return job_.original(); });
  scored.score = measured(key, [&]() -> const Model& { return candidate_of(point).lowered.model; });
  point.is_resumed = checkpoint_.resumed() > resumed;
  return scored;
}

std::string Trials::key_of(const Mix& mix, bool is_plain) const {
  return fmt::format("{}mix {} for {} by {} batches{}{}", is_plain ? "plain " : "", digest(to_string(mix.mapping)),
                     to_string(objective_.aim), objective_.samples.indices.size(),
                     objective_.max_memory ? " with memory" : "",
                     objective_.needs_times() || objective_.max_memory ? machine_key(job_.backend()) : "");
}

const Point& Trials::add(const Mix& mix, bool is_plain, bool scores) {
  const std::string key = key_of(mix, is_plain);
  if (by_key_.contains(key)) return *by_key_.at(key);
  std::optional<Candidate> candidate;
  Figures figures = checkpoint_.remember(key, [&] {
    if (!is_plain && ++new_trials_ > objective_.most_trials) throw OutOfTime("the limit on trials");
    const double started = deadline_.elapsed();
    const std::vector<StepReport> no_steps;
    return measure_figures(candidate.emplace(is_plain ? build(mix, &no_steps) : build(mix)), key, started);
  });
  restore_names(figures.quality, job_.evaluator.tasks());
  const auto lost_rounding = [](const StepReport& step) { return step.step == Step::rounding && !step.kept; };
  // Rounding fails only where larger errors drown it, and then they drown the other steps too.
  if (!figures.steps.empty() && std::ranges::none_of(figures.steps, lost_rounding))
    decisions_.try_emplace(kinds_in(mix), figures.steps);
  Point& point = points_.emplace_back(mix, std::move(figures));
  if (candidate) built_.emplace(&point, *std::move(candidate));
  try {
    if (objective_.metric && scores && point.figures.failure.empty()) point.scored = score(point, key);
    if (point.figures.failure.empty() && (point.scored || !objective_.metric))
      point.results = judge_goals(objective_.goals, point.figures.quality, point.scored, objective_.margin);
    // There may be no time to build it later.
    if (deadline_.is_set() && &point == best()) candidate_of(point);
  } catch (...) {
    built_.erase(&point);
    points_.pop_back();
    throw;
  }
  if (objective_.keeps_plans && built_.contains(&point)) point.plan = portable_plan(job_, built_.at(&point));
  std::erase_if(built_, [&](const auto& entry) { return entry.first != best() && entry.first != &point; });
  if (&point != best() && built_.contains(&point)) built_.at(&point).executable.reset();
  return *(by_key_[key] = &point);
}

Candidate& Trials::candidate_of(const Point& point) {
  if (built_.contains(&point)) return built_.at(&point);
  return built_.emplace(&point, build(point.mix, &point.figures.steps)).first->second;
}

Candidate Trials::take(const Point& point) {
  Candidate candidate = std::move(candidate_of(point));
  built_.clear();
  return candidate;
}

Costs Trials::costs_of(const Point& point) const {
  return {1 / point.figures.speedup.value_or(1), static_cast<double>(point.figures.bytes) / float_bytes_,
          point.figures.bit_ops, static_cast<double>(point.figures.memory) / float_bytes_};
}

double Trials::objective_of(const Point& point) const {
  Costs costs = costs_of(point);
  // They all take as long, whatever the clock said.
  if (point.figures.computes_in_float()) costs.time = 1 / float_speedup_.value_or(1);
  return costs.weighed(objective_.weights());
}

bool Trials::is_too_slow(const Point& point) const {
  return point.figures.gains_too_little(objective_, float_speedup_.value_or(1));
}

std::string Trials::too_slow_text() const {
  constexpr double clearly_faster = 1.1;
  const double speedup = float_speedup_.value_or(1);
  return speedup < clearly_faster ? "no faster than float"
                                  : fmt::format("no faster than float, which has {:.2f}x once rewritten", speedup);
}

double Trials::excess_of(const Point& point) const {
  const Figures& figures = point.figures;
  const double slowness = objective_.min_speedup.value_or(0) / figures.speedup.value_or(1);
  const double bulk =
      static_cast<double>(figures.bytes) / static_cast<double>(objective_.max_bytes.value_or(figures.bytes));
  const double appetite =
      static_cast<double>(figures.memory) / static_cast<double>(objective_.max_memory.value_or(UINT64_MAX));
  return std::max({slowness, bulk, appetite, 1.0}) - 1;
}

const Point* Trials::best() const {
  const auto standing = [&](const Point& point) {
    const bool is_accurate = point.is_accurate();
    return std::tuple{!point.figures.failure.empty(),
                      is_too_slow(point),
                      !((is_accurate || (objective_.prefers_limits && point.is_close())) && is_within_limits(point)),
                      !is_accurate,
                      is_accurate ? excess_of(point) : -point.slack(),
                      !objective_.minimizes_error ? objective_of(point)
                      : point.scored              ? -point.scored->score
                                                  : -accuracy_db(point.figures.quality),
                      objective_.minimizes_error ? objective_of(point) : -point.slack()};
  };
  return points_.empty() ? nullptr : &*std::ranges::min_element(points_, {}, standing);
}

std::string Trials::objection_to(const Point& point) const {
  if (!point.figures.failure.empty()) return point.figures.failure;
  if (!point.is_accurate()) return point.is_close() ? "too close to " + objective_.goal_name : "not accurate enough";
  if (is_too_slow(point)) {
    const bool is_for_batches = point.figures.quality.batching && objective_.least_gain_if_batches_lose > 0;
    return is_for_batches ? "worse in batches, for too little speed" : too_slow_text();
  }
  if (is_within_limits(point)) return "";
  if (point.figures.memory > objective_.max_memory.value_or(UINT64_MAX)) return "takes too much memory";
  return point.figures.bytes > objective_.max_bytes.value_or(point.figures.bytes) ? "too large" : "too slow";
}

Trial Trials::report_of(const Point& point, const Point& chosen) const {
  constexpr auto beaten =
      std::to_array({"not the fastest", "not the smallest", "not the fewest bit-ops", "not the most accurate"});
  const Figures& figures = point.figures;
  const bool are_as_fast =
      objective_.aim == Aim::latency && figures.computes_in_float() && chosen.figures.computes_in_float();
  const bool is_cheaper = objective_of(point) < objective_of(chosen) && objective_.least_gain;
  std::string outcome = objection_to(point);
  if (&point == &chosen) outcome = outcome.empty() ? "chosen" : "chosen, although " + outcome;
  if (outcome.empty())
    outcome = beaten.at(static_cast<std::size_t>(objective_.minimizes_error || is_cheaper ? Aim::error
                                                 : are_as_fast                            ? Aim::size
                                                                                          : objective_.aim));
  return {global_precision(point.mix.mapping),
          outcome,
          figures.quality.sqnr_db,
          figures.speedup,
          1 / costs_of(point).size,
          figures.layers,
          std::nullopt,
          misses_of(point)};
}

void Trials::add_reports(std::vector<Trial>& timed, const Point& chosen) const {
  std::erase_if(timed, [&](const Trial& trial) {
    return std::ranges::any_of(points_, [&](const Point& point) { return point.figures.layers == trial.layers; });
  });
  for (const Point& point : points_) timed.push_back(report_of(point, chosen));
}

std::vector<const Point*> Trials::unbeaten() const {
  std::vector<const Point*> order;
  for (const Point& point : points_) {
    if (point.figures.failure.empty()) order.push_back(&point);
  }
  std::ranges::stable_sort(order, {},
                           [&](const Point* point) { return std::pair{objective_of(*point), -point->merit()}; });
  std::vector<const Point*> found;
  for (const Point* point : order) {
    if (found.empty() || point->merit() > found.back()->merit()) found.push_back(point);
  }
  return found;
}

std::vector<FrontierPoint> Trials::frontier(const Point& chosen) {
  std::vector<const Point*> points = unbeaten();
  if (std::ranges::count(points, &chosen) == 0) points.push_back(&chosen);
  std::vector<FrontierPoint> found;
  for (const Point* point : points) {
    found.push_back({point->score(), cost_for(objective_.aim, costs_of(*point)),
                     point->is_accurate() && is_within_limits(*point), point == &chosen, report_of(*point, chosen),
                     point->mix.mapping, point->plan});
    if (objective_.keeps_plans && !point->plan)
      found.back().plan = portable_plan(job_, build(point->mix, &point->figures.steps));
  }
  std::ranges::stable_sort(found, {}, &FrontierPoint::cost);
  return found;
}

}  // namespace bitwright
