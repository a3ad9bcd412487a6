#include "bitwright/language/bit_allocation.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/language/matrix_sensitivity.h"
#include "bitwright/quant/block_layout.h"
#include "bitwright/search/knapsack.h"

namespace bitwright {
namespace {

/// Users compare an encoder-decoder's whole texts with float's, and one changed token changes the rest.
double default_kl_goal(const Architecture& architecture) { return architecture.encoder ? 0.0005 : language_kl_floor; }

/// A block size that the rule leaves open is searched too.
void add_block_sizes(Formats& own, const NodeRule& rule, const Matrix& matrix) {
  const Precision precision = rule.precision();
  const bool is_open = has_blocks(precision) && !rule.config.block_size;
  for (const int size : {32, 16, 64, 128}) {
    Config config = rule.config;
    if (is_open) config.block_size = size;
    while (has_blocks(precision) && !matrix.takes_blocks_of(BlockFormat::of(config).size))
      config.block_size = BlockFormat::of(config).size / 2;
    // The shortest blocks have no fast kernel for 2 bits.
    if ((size != 16 || precision != Precision::w2) && std::ranges::count(own, config) == 0) own.push_back(config);
  }
}

/// Returns the formats that the rules of the slots allow.
std::vector<Formats> options_under(const LanguageBuilder& builder, const std::vector<Mapping>& slots) {
  std::vector<Formats> options(builder.matrices().size());
  for (const Mapping& slot : slots) {
    for (std::size_t i = 0; const NodeRule& rule : builder.rules_under(slot)) {
      const Matrix& matrix = builder.matrices()[i];
      Formats& own = options[i++];
      const Precision precision = rule.precision();
      if (!has_blocks(precision) && has_integer_weights(precision))
        fail(
            "a search of a language model cannot weigh {}; use w2, w4, w8-blocks, fp16 or float, or give it to "
            "'quantize'",
            to_string(precision));
      add_block_sizes(own, rule, matrix);
    }
  }
  return options;
}

double bytes_of(const Matrix& matrix, const Config& config) {
  const Precision precision = config.precision_or_float();
  const auto weights = static_cast<double>(matrix.weights.size());
  if (!has_blocks(precision))
    return weights * std::min(info(precision).weights.bits, bit_width(matrix.weights.type())) / 8;
  const auto [bits, size] = BlockFormat::of(config);
  const std::int64_t blocks = matrix.channels() * ((matrix.depth() + size - 1) / size);
  return block_bytes(static_cast<double>(blocks * size), static_cast<double>(blocks), bits);
}

/// Decoding waits for memory, and for some work on each block. A table is only looked up.
double time_of(const Matrix& matrix, const Config& config) {
  const auto [bits, size] = BlockFormat::of(config);
  const double each = has_blocks(config.precision_or_float()) ? 2.2 + std::max(bits, 4) + 85.0 / size : 35;
  return matrix.is_product() ? each * static_cast<double>(matrix.weights.size()) : 0;
}

Trial trial_of(const LanguageBuilder& builder, const LanguageCandidate& candidate) {
  Trial trial;
  for (const Config& config : candidate.formats) ++trial.layers[config.precision_or_float()];
  trial.precision = global_precision(builder.mapping_for(candidate.formats));
  trial.size_ratio = static_cast<double>(builder.judge().original_bytes()) /
                     static_cast<double>(size_of(candidate.folder, builder.architecture()));
  if (const auto& quality = candidate.quality) {
    trial.sqnr_db = quality->sqnr_db;
    trial.kl = quality->find("kl")->value;
  }
  return trial;
}

/// Returns how many times more KL the goals would bear.
double headroom_of(const std::vector<GoalResult>& results, const Quality& quality) {
  double least = 4;
  for (const GoalResult& result : results) {
    const TaskMetric& metric = *result.goal.task_metric();
    const double own = metric.scores_float ? metric.scale.loss(quality.find(metric.name)->float_value.value_or(1)) : 0;
    const double ratio = std::max(metric.scale.loss(result.goal.value) - own, 0.0) /
                         std::max(metric.scale.loss(result.with_margin) - own, 1e-12);
    // Decisions change with the root of the noise.
    least = std::min(least, metric.kind == TaskMetric::Loss::share ? ratio * ratio : ratio);
  }
  return std::max(least, 0.02);
}

class Allocator {
 public:
  Allocator(LanguageBuilder& builder, const SearchObjective& objective)
      : builder_(builder), objective_(objective), options_(options_under(builder, objective.candidates)) {
    set_losses(guess_sensitivity(options_));
  }

  void measure() {
    if (std::ranges::any_of(options_, [](const Formats& own) { return own.size() > 1; }))
      set_losses(builder_.sensitivity(options_));
  }

  /// The limits do not depend on the codes, so they are measured on weights that are merely rounded.
  Assignment best_within_limits() {
    const Knapsack by_loss = swapped();
    Assignment smallest = knapsack_.minimum({1, 1e-9});
    const double least = knapsack_.price_of(smallest).cost;
    double budget = knapsack_.price_of(knapsack_.minimum({1e-12, 1})).cost;
    if (objective_.max_bytes && objective_.aim == Aim::size)
      budget =
          std::min(budget, least + share_of_float(static_cast<double>(*objective_.max_bytes) - bytes_with(smallest)));
    if (objective_.min_speedup && objective_.aim == Aim::latency)
      budget = std::min(budget, 1 / *objective_.min_speedup);
    for (int round = 0; round < 12 && budget > least; ++round) {
      const Assignment mix = by_loss.cheapest_within(budget);
      const double excess = excess_of(builder_.round(formats_of(mix)));
      if (excess <= 1) return mix;
      budget = knapsack_.price_of(mix).cost / std::pow(excess, 1 + 0.3 * round) * (1 - 2e-4);
    }
    return smallest;
  }

  /// Each trial corrects the budget of the next by what was really measured.
  void meet_goals() {
    constexpr std::size_t usual_trials = 4;
    const Goal* kl = goal_for(objective_.goals, "kl", builder_.judge().tasks().outputs[0].output);
    double budget = kl ? kl->value : default_kl_goal(builder_.architecture());
    for (std::size_t trial = 0; trial < std::min(objective_.most_trials, usual_trials); ++trial) {
      const Assignment mix = knapsack_.cheapest_within(budget);
      if (std::ranges::count(points_, mix, &Measured::mix) > 0) break;
      const double headroom = add(mix, true).headroom;
      if (points_.back().is_accurate && headroom < 1.3) return;
      budget = std::max(knapsack_.price_of(mix).loss, 1e-12) * headroom * 0.9;
    }
    if (std::ranges::none_of(points_, &Measured::is_accurate) && points_.size() < objective_.most_trials)
      add(most_exact(), true);
  }

  Assignment most_exact() const { return knapsack_.cheapest_within(0); }
  bool has_points() const { return !points_.empty(); }

  struct Measured {
    Assignment mix;
    Trial trial;
    std::vector<GoalResult> results;
    bool is_accurate = false;
    double headroom = 1;
  };

  /// Only the best candidate so far is kept in memory.
  const Measured& add(const Assignment& mix, bool fits) {
    LanguageCandidate candidate = fits ? builder_.fit(formats_of(mix)) : builder_.round(formats_of(mix));
    const Quality quality = builder_.evaluate(
        candidate, goal_for(objective_.goals, "error_rate", builder_.judge().tasks().outputs[0].output) != nullptr);
    Measured point{mix, trial_of(builder_, candidate), judge_goals(objective_.goals, quality, {}, objective_.margin)};
    point.is_accurate = Point{.results = point.results}.is_accurate();
    point.headroom = headroom_of(point.results, quality);
    const auto standing = [&](const Measured& own) {
      return std::pair{!own.is_accurate, own.is_accurate ? knapsack_.price_of(own.mix).cost : own.trial.kl.value_or(0)};
    };
    if (points_.empty() || standing(point) < standing(points_[chosen_])) {
      chosen_ = points_.size();
      best_ = std::move(candidate);
    }
    return points_.emplace_back(std::move(point));
  }

  Allocation finish() && {
    Allocation found{std::move(best_)};
    SearchResult& report = found.report;
    report.point.results = points_.at(chosen_).results;
    report.is_within_limits = is_within_limits_;
    for (std::size_t i = 0; i < points_.size(); ++i) {
      Measured& point = points_[i];
      point.trial.outcome = i == chosen_ ? "chosen" : point.is_accurate ? "not the cheapest" : "not accurate enough";
      report.choice.trials.push_back(point.trial);
      report.frontier.push_back({point.results.empty() ? point.trial.kl.value_or(0) : point.results[0].value,
                                 knapsack_.price_of(point.mix).cost, point.is_accurate, i == chosen_, point.trial,
                                 builder_.mapping_for(formats_of(point.mix))});
    }
    std::ranges::stable_sort(report.frontier, {}, &FrontierPoint::cost);
    return found;
  }

 private:
  /// Costs are shares of the float matrices'. Size breaks ties in time.
  void set_losses(const std::vector<std::vector<double>>& losses) {
    const std::vector<std::size_t> running = builder_.architecture().running();
    const auto cost_of = [&](const Matrix& matrix, const Config& config) {
      const auto copies = std::ranges::count_if(running, [&](std::size_t file) {
        return std::ranges::count(matrix.readers, file, &Matrix::Reader::file) > 0;
      });
      const double bytes = static_cast<double>(copies) * bytes_of(matrix, config);
      return objective_.aim == Aim::latency ? time_of(matrix, config) + 0.5 * bytes : bytes;
    };
    float_cost_ = 1;
    for (const Matrix& matrix : builder_.matrices()) float_cost_ += cost_of(matrix, Config::in_float());
    knapsack_.sites.assign(options_.size(), {});
    for (std::size_t i = 0; i < options_.size(); ++i) {
      for (std::size_t option = 0; option < options_[i].size(); ++option)
        knapsack_.sites[i].push_back(
            {{share_of_float(cost_of(builder_.matrices()[i], options_[i][option])), losses[i][option]}});
    }
  }

  double share_of_float(double cost) const { return cost / float_cost_; }

  Knapsack swapped() const {
    Knapsack other = knapsack_;
    for (auto& site : other.sites) {
      for (Knapsack::Option& option : site) std::swap(option.price.cost, option.price.loss);
    }
    return other;
  }

  Formats formats_of(const Assignment& mix) const {
    Formats formats;
    for (std::size_t i = 0; i < mix.size(); ++i) formats.push_back(options_[i][mix[i]]);
    return formats;
  }

  double bytes_with(const Assignment& mix) const {
    return static_cast<double>(size_of(builder_.round(formats_of(mix)).folder, builder_.architecture()));
  }

  /// Returns how many times over its worst limit the candidate is.
  double excess_of(const LanguageCandidate& candidate) {
    LanguageJudge& judge = builder_.judge();
    const auto over = [](std::uint64_t bytes, std::optional<std::uint64_t> limit) {
      return limit ? static_cast<double>(bytes) / static_cast<double>(*limit) : 0;
    };
    double excess = over(size_of(candidate.folder, builder_.architecture()), objective_.max_bytes);
    if (excess <= 1 && (objective_.max_memory || objective_.min_speedup)) {
      const Generator loaded = judge.load(candidate.folder);
      std::vector<Sequence>& sequences = builder_.split().validation;
      Verdict timed;
      judge.time(timed, loaded, sequences);
      excess = objective_.min_speedup.value_or(0) / timed.speed.value_or(Speed{}).speedup();
      if (objective_.max_memory)
        excess = std::max(excess, over(judge.memory_of(loaded, sequences[0]).value_or(0), objective_.max_memory));
    }
    is_within_limits_ = excess <= 1;
    return excess;
  }

  LanguageBuilder& builder_;
  const SearchObjective& objective_;
  std::vector<Formats> options_;
  Knapsack knapsack_;
  double float_cost_ = 1;
  bool is_within_limits_ = false;
  std::vector<Measured> points_;
  std::size_t chosen_ = 0;
  LanguageCandidate best_;
};

}  // namespace

std::vector<Precision> language_candidates(const Target& target) {
  using enum Precision;
  std::vector<Precision> all{w8_blocks, w4, w2, fp16, float32};
  std::erase_if(all, [&](Precision precision) { return !target.offers(precision); });
  return all;
}

Allocation allocate_bits(LanguageBuilder& builder, const SearchObjective& objective, Deadline& deadline) {
  Monitor& monitor = builder.context().monitor();
  monitor.phase(0.1, 4);
  deadline.ignoring([&] { builder.transform(true); });
  Allocator allocator(builder, objective);
  std::optional<Assignment> mix;
  std::string stopped_by;
  try {
    monitor.phase(0.3, 1);
    allocator.measure();
    monitor.phase(0.9, objective.minimizes_error ? 2 : 4);
    if (objective.minimizes_error) mix = allocator.best_within_limits();
    mix ? static_cast<void>(allocator.add(*mix, true)) : allocator.meet_goals();
  } catch (const OutOfTime& reason) {
    stopped_by = reason.what();
  }
  deadline.lift();
  if (!allocator.has_points())
    allocator.add(mix                         ? *mix
                  : objective.minimizes_error ? allocator.best_within_limits()
                                              : allocator.most_exact(),
                  false);
  Allocation found = std::move(allocator).finish();
  found.report.stopped_by = stopped_by;
  return found;
}

Allocation choose_formats(LanguageBuilder& builder, const Mapping& mapping, const Target& target, bool thorough,
                          Deadline& deadline) {
  // The steps take about this share off the KL of 4 bits that are merely rounded.
  constexpr double usual_gain = 5;
  target.require(Precision::w8_blocks);
  builder.transform(false);
  Allocation found{builder.round(builder.formats_under(with_precision(mapping, Precision::w8_blocks)))};
  if (builder.split().validation.empty()) return found;
  // Other text than the samples' must keep to the goal too.
  SearchObjective objective{.goals = {{Goal::Kind::of_metric, default_kl_goal(builder.architecture()), "", "kl", true}},
                            .margin = {.least_db = 2}};
  const auto is_within = [&](LanguageCandidate& candidate, double factor) {
    const bool holds =
        judge_goals(objective.goals, builder.evaluate(candidate), {}, objective.margin).at(0).with_margin <=
        factor * objective.goals[0].value;
    found.report.choice.trials.push_back(trial_of(builder, candidate));
    found.report.choice.trials.back().outcome = holds && factor == 1 ? "not the fastest" : "not accurate enough";
    return holds;
  };
  bool searches = !is_within(found.candidate, 1) || thorough;
  if (!searches && target.offers(Precision::w4)) {
    LanguageCandidate smaller = builder.round(builder.formats_under(with_precision(mapping, Precision::w4)));
    searches = is_within(smaller, usual_gain);
  }
  std::vector<Trial> trials = found.report.choice.trials;
  if (searches) {
    for (const Precision precision : language_candidates(target))
      objective.candidates.push_back(with_precision(mapping, precision));
    found.candidate = {};
    found = allocate_bits(builder, objective, deadline);
  } else {
    trials[0].outcome = "chosen";
    found.report.choice.trials.clear();
  }
  found.report.choice.trials.insert(found.report.choice.trials.begin(), trials.begin(), trials.end());
  return found;
}

}  // namespace bitwright
