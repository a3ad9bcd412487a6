#include "bitwright/search/trials.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/quant/support.h"

template <>
struct nlohmann::adl_serializer<std::optional<double>> {
  static void to_json(json& stored, const std::optional<double>& value) { stored = value ? json(*value) : json(); }
  static void from_json(const json& stored, std::optional<double>& value) {
    value = stored.is_null() ? std::nullopt : std::optional(stored.get<double>());
  }
};

template <>
struct nlohmann::adl_serializer<bitwright::Precision> {
  static void to_json(json& stored, bitwright::Precision precision) { stored = bitwright::to_string(precision); }
  static void from_json(const json& stored, bitwright::Precision& precision) {
    precision = bitwright::parse_precision(stored.get<std::string>());
  }
};

template <>
struct nlohmann::adl_serializer<bitwright::Step> {
  static void to_json(json& stored, bitwright::Step step) { stored = bitwright::to_string(step); }
  static void from_json(const json& stored, bitwright::Step& step) {
    step = bitwright::parse_step(stored.get<std::string>());
  }
};

namespace bitwright {

/// As a checkpoint has them.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputQuality, name, sqnr_db, cosine, error_db)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Quality, outputs, sqnr_db, cosine, agreement, accuracy, float_accuracy,
                                   agreement_error, drop_error, samples, batch_count, rows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepReport, step, kept, gain_db, layers, variant)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Figures, layers, steps, quality, speedup, bytes, bit_ops, failure, seconds_to_build)

namespace {

constexpr double worst_slack = -1e9;

/// JSON has neither infinities nor NaN.
Quality storable(Quality quality) {
  const auto bound = [](double& value, double limit) {
    value = std::isnan(value) ? -limit : std::clamp(value, -limit, limit);
  };
  for (OutputQuality& output : quality.outputs) {
    bound(output.sqnr_db, exact_db);
    bound(output.cosine, 1);
    // Names need not be valid UTF-8.
    output.name.clear();
  }
  if (quality.sqnr_db) bound(*quality.sqnr_db, exact_db);
  if (quality.cosine) bound(*quality.cosine, 1);
  return quality;
}

Quality with_names(Quality quality, const Model& model) {
  auto output = quality.outputs.begin();
  for (const Port& port : model.outputs()) {
    if (is_float(port.type.elem) && output != quality.outputs.end()) (output++)->name = port.name;
  }
  return quality;
}

/// Steps do alike on mixes that have the same kinds of kernel.
std::set<Precision> kinds_in(const Mix& mix) {
  std::set<Precision> kinds;
  for (const Config& config : mix.mapping.configs()) {
    const Precision precision = config.precision.value_or(Precision::float32);
    if (as_it_runs(precision) != Precision::float32)
      kinds.insert(precision == Precision::w8a16 ? Precision::w8a8 : precision);
  }
  return kinds;
}

double cost_for(Aim aim, const Costs& costs) {
  return aim == Aim::latency ? costs.time : aim == Aim::size ? costs.size : costs.bit_ops;
}

}  // namespace

Costs Brief::weights() const {
  if (aim == Aim::latency) return {1, 0.05, 0};
  return aim == Aim::size ? Costs{0, 1, 0} : Costs{0, 1e-5, 1};
}

bool Figures::computes_in_float() const {
  return std::ranges::all_of(layers, [](const auto& entry) { return as_it_runs(entry.first) == Precision::float32; });
}

double Point::slack() const {
  double least = figures.failure.empty() ? -worst_slack : worst_slack;
  for (const Reading& reading : readings) least = std::min(least, reading.slack(reading.cautious));
  return least;
}

bool Point::is_close() const {
  return std::ranges::all_of(readings, [](const Reading& reading) { return reading.slack(reading.value) >= 0; });
}

std::optional<double> Point::slack_db() const {
  std::optional<double> least;
  for (const Reading& reading : readings) {
    const auto db = reading.slack_db();
    if (!db && reading.slack(reading.cautious) < 0) return std::nullopt;
    if (db) least = std::min(least.value_or(*db), *db);
  }
  return least;
}

double Point::score() const {
  if (scored && (readings.empty() || readings[0].goal.kind >= Goal::Kind::max_drop)) return scored->score;
  if (readings.empty()) return figures.quality.sqnr_db.value_or(figures.quality.agreement.value_or(0));
  if (readings[0].goal.kind == Goal::Kind::max_drop) return figures.quality.accuracy.value_or(0);
  double least = readings[0].value;
  for (const Reading& reading : readings) {
    if (reading.goal.kind == readings[0].goal.kind) least = std::min(least, reading.value);
  }
  return least;
}

Census census_of(const Plan& plan) {
  Census census;
  for (const Kernel& kernel : plan.kernels) {
    if (kernel.is_layer) ++census[kernel.precision];
  }
  return census;
}

Trials::Trials(Workbench& workbench, Brief brief, Checkpoint& checkpoint, Deadline& deadline)
    : workbench_(workbench),
      brief_(std::move(brief)),
      checkpoint_(checkpoint),
      deadline_(deadline),
      float_bytes_(static_cast<double>(size_of(workbench.original()))) {}

const Work& Trials::work() {
  constexpr std::size_t most_batches = 2;
  if (work_) return *work_;
  return work_.emplace(
      measure_work(workbench_.prepared().model, brief_.samples.spread(most_batches), workbench_.context()));
}

Candidate Trials::build(const Mix& mix, const std::vector<StepReport>* decided) {
  Candidate candidate = decided && decided->empty() ? workbench_.build(mix.mapping, brief_.plan_options)
                                                    : workbench_.refine(mix.mapping, brief_.plan_options, decided);
  for (Kernel& kernel : candidate.plan.kernels) {
    if (!mix.reasons.contains(kernel.node)) continue;
    kernel.is_layer = counts_as_layer(candidate.model, kernel.node);
    if (kernel.reason.starts_with("the name rule")) kernel.reason = mix.reasons.at(kernel.node);
  }
  return candidate;
}

Candidate Trials::build(const Mix& mix) {
  const auto decided = decisions_.find(kinds_in(mix));
  return build(mix, decided == decisions_.end() ? nullptr : &decided->second);
}

Figures Trials::measure_figures(Candidate& candidate, double started) {
  const Model& model = workbench_.prepared().model;
  Figures figures{.layers = census_of(candidate.plan),
                  .steps = candidate.steps,
                  .bytes = candidate.verdict.bytes,
                  .bit_ops = brief_.aim == Aim::bit_ops
                                 ? work().bit_ops(model, candidate.plan) / std::max(work().bit_ops(model, {}), 1.0)
                                 : 0,
                  .seconds_to_build = deadline_.elapsed() - started};
  try {
    figures.quality =
        storable(candidate.verdict.quality.emplace(workbench_.measure(candidate, brief_.samples, "trying a mix")));
    const bool is_known = figures.computes_in_float() && float_speedup_;
    if (brief_.needs_times() && !is_known) workbench_.measure_speed(candidate);
    figures.speedup = is_known ? float_speedup_ : std::nullopt;
    if (candidate.verdict.speed) figures.speedup = candidate.verdict.speed->speedup();
  } catch (const std::logic_error& fault) {
    if (figures.layers.size() <= 1 && figures.layers.contains(Precision::float32)) throw;
    figures.failure = nlohmann::json(fault.what()).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return figures;
}

Scored Trials::score(Point& point, const std::string& key) {
  const std::size_t resumed = checkpoint_.resumed();
  const auto measured = [&](const std::string& name, const std::function<const Model&()>& model) {
    return checkpoint_.remember(
        "score of " + name, [&] { return score_with(brief_.metric, model(), deadline_); }, true);
  };
  Scored scored;
  if (std::ranges::count(brief_.goals, Goal::Kind::max_drop, &Goal::kind) > 0)
    scored.float_score = measured("float", [&]() -> const Model& { return workbench_.original(); });
  scored.score = measured(key, [&]() -> const Model& { return candidate_of(point).lowered.model; });
  point.is_resumed = checkpoint_.resumed() > resumed;
  return scored;
}

const Point& Trials::measure(const Mix& mix) { return add(mix, false, true); }

const Point& Trials::measure_plainly(const Mix& mix, bool scores) { return add(mix, true, scores); }

const Point& Trials::add(const Mix& mix, bool is_plain, bool scores) {
  const std::string key =
      fmt::format("{}mix {} for {} by {} batches{}", is_plain ? "plain " : "", digest(to_string(mix.mapping)),
                  to_string(brief_.aim), brief_.samples.indices.size(),
                  brief_.needs_times() ? machine_key(workbench_.context().runtime) : "");
  if (by_key_.contains(key)) return *by_key_.at(key);
  std::optional<Candidate> candidate;
  Figures figures = checkpoint_.remember(key, [&] {
    if (!is_plain && ++new_trials_ > brief_.most_trials) throw OutOfTime("the limit on trials");
    const double started = deadline_.elapsed();
    const std::vector<StepReport> no_steps;
    return measure_figures(candidate.emplace(is_plain ? build(mix, &no_steps) : build(mix)), started);
  });
  figures.quality = with_names(std::move(figures.quality), workbench_.original());
  const auto lost_rounding = [](const StepReport& step) { return step.step == Step::rounding && !step.kept; };
  // Rounding fails only where larger errors drown it, and then they drown the other steps too.
  if (!figures.steps.empty() && std::ranges::none_of(figures.steps, lost_rounding))
    decisions_.try_emplace(kinds_in(mix), figures.steps);
  Point& point = points_.emplace_back(mix, std::move(figures));
  if (candidate) built_.emplace(&point, *std::move(candidate));
  try {
    if (brief_.metric && scores && point.figures.failure.empty()) point.scored = score(point, key);
    if (point.figures.failure.empty() && (point.scored || !brief_.metric))
      point.readings = read_goals(brief_.goals, point.figures.quality, point.scored, brief_.caution);
    // There may be no time to build it later.
    if (deadline_.is_set() && &point == best()) candidate_of(point);
  } catch (...) {
    built_.erase(&point);
    points_.pop_back();
    throw;
  }
  if (brief_.keeps_plans && built_.contains(&point)) point.plan = workbench_.portable(built_.at(&point));
  std::erase_if(built_, [&](const auto& entry) { return entry.first != best() && entry.first != &point; });
  if (&point != best() && built_.contains(&point)) built_.at(&point).session.reset();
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
          point.figures.bit_ops};
}

double Trials::objective_of(const Point& point) const {
  Costs costs = costs_of(point);
  // They all take as long, whatever the clock said.
  if (point.figures.computes_in_float()) costs.time = 1 / float_speedup_.value_or(1);
  return costs.weighed(brief_.weights());
}

bool Trials::is_too_slow(const Point& point) const {
  const Figures& figures = point.figures;
  return brief_.least_gain && figures.speedup && !figures.computes_in_float() &&
         *figures.speedup < *brief_.least_gain * std::max(float_speedup_.value_or(1), 1.0);
}

double Trials::excess_of(const Point& point) const {
  const Figures& figures = point.figures;
  const double slowness = brief_.min_speedup.value_or(0) / figures.speedup.value_or(1);
  const double bulk =
      static_cast<double>(figures.bytes) / static_cast<double>(brief_.max_bytes.value_or(figures.bytes));
  return std::max({slowness, bulk, 1.0}) - 1;
}

const Point* Trials::best() const {
  const auto standing = [&](const Point& point) {
    const bool is_accurate = point.is_accurate();
    return std::tuple{!point.figures.failure.empty(),
                      is_too_slow(point),
                      !((is_accurate || (brief_.prefers_limits && point.is_close())) && is_within_limits(point)),
                      !is_accurate,
                      is_accurate ? excess_of(point) : -point.slack(),
                      objective_of(point),
                      -point.slack()};
  };
  return points_.empty() ? nullptr : &*std::ranges::min_element(points_, {}, standing);
}

std::string Trials::objection_to(const Point& point) const {
  if (!point.figures.failure.empty()) return point.figures.failure;
  if (!point.is_accurate()) return point.is_close() ? "too close to the goal" : "not accurate enough";
  if (is_too_slow(point)) return "no faster than float";
  if (is_within_limits(point)) return "";
  return point.figures.bytes > brief_.max_bytes.value_or(point.figures.bytes) ? "too large" : "too slow";
}

Trial Trials::report_of(const Point& point, const Point& chosen) const {
  constexpr auto beaten = std::to_array({"not the fastest", "not the smallest", "not the fewest bit-ops"});
  const Figures& figures = point.figures;
  const bool are_as_fast =
      brief_.aim == Aim::latency && figures.computes_in_float() && chosen.figures.computes_in_float();
  std::string outcome = objection_to(point);
  if (&point == &chosen) outcome = outcome.empty() ? "chosen" : "chosen, although " + outcome;
  if (outcome.empty()) outcome = beaten.at(static_cast<std::size_t>(are_as_fast ? Aim::size : brief_.aim));
  return {global_precision(point.mix.mapping),
          outcome,
          figures.quality.sqnr_db,
          figures.speedup,
          1 / costs_of(point).size,
          figures.layers};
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
                           [&](const Point* point) { return std::pair{objective_of(*point), -point->score()}; });
  std::vector<const Point*> found;
  for (const Point* point : order) {
    if (found.empty() || point->score() > found.back()->score()) found.push_back(point);
  }
  return found;
}

std::vector<FrontierPoint> Trials::frontier(const Point& chosen) {
  std::vector<const Point*> points = unbeaten();
  if (std::ranges::count(points, &chosen) == 0) points.push_back(&chosen);
  std::vector<FrontierPoint> found;
  for (const Point* point : points) {
    found.push_back({point->score(), cost_for(brief_.aim, costs_of(*point)),
                     point->is_accurate() && is_within_limits(*point), point == &chosen, report_of(*point, chosen),
                     point->mix.mapping, point->plan});
    if (brief_.keeps_plans && !point->plan)
      found.back().plan = workbench_.portable(build(point->mix, &point->figures.steps));
  }
  std::ranges::stable_sort(found, {}, &FrontierPoint::cost);
  return found;
}

}  // namespace bitwright
