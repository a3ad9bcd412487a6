#include "bitwright/search/mixed_precision_greedy/strategy.h"

#include <algorithm>

#include "bitwright/core/error.h"
#include "bitwright/measure/sensitivity.h"
#include "bitwright/search/mixed_precision_greedy/candidates.h"

namespace bitwright {
namespace {

constexpr std::size_t sensitivity_batches = 8;

class GroupedSearch {
 public:
  GroupedSearch(const Space& space, Trials& trials, const GroupSettings& settings, GroupReport& report)
      : space_(space),
        model_(space.model()),
        trials_(trials),
        job_(trials.job()),
        settings_(settings),
        report_(report),
        groups_(find_groups(model_, fullest_plan())) {
    if (groups_.empty()) fail("no quantizer is left to search over; 'bitwright inspect' shows what can have one");
    if (!settings.all_candidates) warn_of_unnamed_ops(groups_, job_.target, job_.context.monitor());
    for (const PlacedGroup& placed : groups_) {
      report.groups.push_back(placed.group);
      report.candidates.push_back(supported_candidates(placed.group, wanted_for(placed.extent),
                                                       settings.all_candidates ? Target{} : job_.target));
    }
  }

  const Point& run() {
    std::vector<Widths> wanted = settings_.candidates;
    for (const std::vector<Widths>& own : report_.candidates) std::ranges::copy(own, back_inserter(wanted));
    const GroupProblem problem{report_.candidates,
                               baseline_options(report_.candidates, wanted),
                               trials_.objective().goals.empty() ? std::nullopt : std::optional(0.0),
                               [&](const GroupWidths& widths) { return bit_ops(widths); },
                               [&](std::size_t group, const Widths& widths) { return sensitivity(group, widths); },
                               [&](const GroupWidths& widths) {
                                 return trials_.objective().goals.empty() ? point(widths).score()
                                                                          : point(widths).slack();
                               },
                               [&](const auto& changes) { measure_sensitivities(changes); }};
    search_groups(problem, settings_.search, report_.search);
    restate_scores();
    if (settings_.converts && report_.search.met) reduce_converts(*settings_.converts);
    return point(report_.search.chosen);
  }

 private:
  const Plan& fullest_plan() const {
    std::size_t fullest = 0;
    for (std::size_t slot = 0; slot < space_.slots().size(); ++slot) {
      if (space_.planned(slot).plan.uses.size() > space_.planned(fullest).plan.uses.size()) fullest = slot;
    }
    return space_.planned(fullest).plan;
  }

  /// Returns the user's list, or what the rules give the group's layers instead.
  std::vector<Widths> wanted_for(const GroupExtent& extent) const {
    std::vector<Widths> wanted = settings_.candidates;
    for (const NodeId id : extent.kernels) {
      const auto position = space_.site_of(id);
      if (!position || !space_.sites()[*position].is_own) continue;
      wanted.clear();
      for (const Space::Option& option : space_.sites()[*position].options)
        wanted.push_back(widths_of(option.precision()));
    }
    return wanted;
  }

  /// A node runs at the widest that any of its groups has.
  std::map<std::size_t, Widths> widths_by_site(const GroupWidths& widths) const {
    std::map<std::size_t, Widths> by_site;
    const auto widen = [&](NodeId id, const Widths& own) {
      const auto site = space_.site_of(id);
      if (!site) return;
      Widths& widest = by_site.try_emplace(*site, own).first->second;
      widest = std::max(widest, own);
    };
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (const NodeId id : groups_[group].extent.kernels) widen(id, widths[group]);
      for (const NodeId id : groups_[group].extent.movers) widen(id, widths[group]);
    }
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const Widths& own = widths[group];
      for (const ValueId id : groups_[group].extent.values) {
        const auto writer = space_.site_of(model_[id].producer);
        const bool can_convert = job_.target.mixed_widths && !own.activation.is_float() && name_for_rule(id);
        if (writer && !can_convert && !space_.sites()[*writer].float_output &&
            (!by_site.contains(*writer) || by_site.at(*writer).activation < own.activation))
          by_site[*writer] = own;
      }
    }
    return by_site;
  }

  Assignment assignment_of(const GroupWidths& widths) const {
    const auto by_site = widths_by_site(widths);
    Assignment assignment;
    for (std::size_t site = 0; site < space_.sites().size(); ++site) {
      const auto& options = space_.sites()[site].options;
      const Precision wanted = by_site.contains(site) ? precision_of(by_site.at(site)) : Kernel{}.precision;
      // The very precision is best, then one that runs alike, and then the nearest in width.
      const auto distance = [&](const Space::Option& option) {
        return std::tuple{option.precision() != wanted, info(option.precision()).runs_as != info(wanted).runs_as,
                          -widths_of(option.precision()).activation.bits};
      };
      assignment.push_back(std::ranges::min_element(options, {}, distance) - options.begin());
    }
    return assignment;
  }

  /// Returns the name that the value has in the user's model, if it has one.
  std::optional<std::string> name_for_rule(ValueId id) const {
    const Model& original = job_.original();
    const bool is_original =
        static_cast<std::size_t>(id) < original.value_count() && original[id].name == model_[id].name;
    if (is_original) return model_[id].name;
    return model_[id].aliases.empty() ? std::nullopt : std::optional(model_[id].aliases[0]);
  }

  const Point& point(const GroupWidths& widths) {
    if (points_.contains(widths)) return *points_.at(widths);
    const Assignment assignment = assignment_of(widths);
    Mix mix = space_.mix_of(assignment, [](std::size_t) { return "the search chose it for its group"; });
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (const ValueId id : groups_[group].extent.values) {
        const auto writer = space_.site_of(model_[id].producer);
        const auto name = name_for_rule(id);
        if (widths[group].activation == NumberFormat{16} && job_.target.mixed_widths && writer && name &&
            is_narrow(space_.option(assignment, *writer).precision()) && !mix.mapping.tensors().contains(*name))
          mix.mapping.set_tensor(*name, {.type = job_.target.wide_activations.type});
      }
    }
    return *(points_[widths] = &trials_.measure(mix));
  }

  double bit_ops(const GroupWidths& widths) const {
    const Assignment assignment = assignment_of(widths);
    Plan plan;
    for (std::size_t site = 0; site < assignment.size(); ++site)
      plan.kernels.push_back(
          {.node = space_.sites()[site].node, .precision = space_.option(assignment, site).precision()});
    return std::max(trials_.macs().bit_ops(model_, plan), 1.0);
  }

  /// One calibration and one refining serve all the groups that have a candidate.
  const Candidate& uniform(const Widths& widths) {
    const Precision precision = precision_of(widths);
    if (!uniform_.contains(precision)) {
      const Mix mix = space_.mix_of(assignment_of(GroupWidths(groups_.size(), widths_of(precision))),
                                    [](std::size_t) { return ""; });
      uniform_.emplace(precision, trials_.build(mix)).first->second.lowered = {};
    }
    return uniform_.at(precision);
  }

  std::string sensitivity_key(std::size_t group, const Widths& widths) const {
    return fmt::format("sensitivity of {} at {}{}", digest(to_string(groups_[group].group)), to_string(widths),
                       settings_.sensitivity ? " by metric" : "");
  }

  /// Unless the user has a metric for this, `measure_sensitivities` has put it into the checkpoint.
  double sensitivity(std::size_t group, const Widths& widths) {
    Monitor& monitor = job_.context.monitor();
    const auto by_metric = [&] {
      const Candidate& all = uniform(widths);
      const Plan alone = only(groups_[group].extent, all.model, all.plan);
      return score_with(settings_.sensitivity, job_.backend().write(all.model, alone).model, monitor);
    };
    monitor.progress("groups", group, groups_.size());
    return trials_.checkpoint().remember(sensitivity_key(group, widths), by_metric, true);
  }

  void measure_sensitivities(const std::vector<std::pair<std::size_t, Widths>>& changes) {
    if (settings_.sensitivity) return;
    std::map<Precision, std::vector<std::pair<std::size_t, Widths>>> by_precision;
    for (const auto& [group, widths] : changes) {
      if (!trials_.checkpoint().has(sensitivity_key(group, widths)))
        by_precision[precision_of(widths)].emplace_back(group, widths);
    }
    std::mutex mutex;
    for (const auto& [precision, wanted] : by_precision) {
      const Candidate& all = uniform(widths_of(precision));
      Sensitivity sensitivity(all.model, job_.evaluator.tasks(),
                              trials_.objective().samples.spread(sensitivity_batches), job_.context);
      const std::size_t batches = sensitivity.prepare(sensitivity_batches);
      for_each_task(wanted.size(), sensitivity.width(), "sensitivity", job_.context.monitor(), [&](std::size_t i) {
        const auto& [group, widths] = wanted[i];
        const Perturbations roundings = all_roundings(all.model, only(groups_[group].extent, all.model, all.plan));
        const Quality quality = quality_of(sensitivity.run(roundings, 0, batches), job_.evaluator.tasks());
        const std::scoped_lock lock(mutex);
        trials_.checkpoint().remember(sensitivity_key(group, widths), [&] {
          return finite_db(quality.sqnr_db.value_or(quality.agreement.value_or(0)));
        });
      });
    }
  }

  /// The phases went by how far each point is from the goals.
  void restate_scores() {
    for (GroupEntry& entry : report_.search.pareto) {
      const auto found = std::ranges::find(trials_.points(), entry.score, &Point::slack);
      if (!trials_.objective().goals.empty()) entry.score = found->score();
    }
  }

  std::vector<GroupEdge> edges() const {
    std::map<ValueId, std::size_t> owners;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (const ValueId id : groups_[group].extent.values) owners[id] = group;
    }
    std::vector<GroupEdge> found;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (const NodeId id : groups_[group].extent.kernels) {
        const auto site = space_.site_of(id);
        const ValueId result = model_[site ? space_.sites()[*site].last() : id].output();
        if (owners.contains(result) && owners.at(result) != group)
          found.push_back(
              {group, owners.at(result), settings_.counts_converts ? 1 : trials_.macs().elements_of(result)});
      }
    }
    return found;
  }

  void reduce_converts(double wanted) {
    std::vector<double> multiplications;
    for (const PlacedGroup& placed : groups_) {
      double& sum = multiplications.emplace_back();
      for (const NodeId id : placed.extent.kernels) sum += trials_.macs().multiplications_of(id);
    }
    const GroupWidths start = report_.search.chosen;
    const double baseline = bit_ops(GroupWidths(groups_.size(), report_.search.baseline));
    const std::vector<GroupEdge> joins = edges();
    for (const double share : std::set<double, std::greater<>>{1, 0.8, 0.6, 0.4, 0.2, 0, wanted}) {
      const GroupWidths widths = with_fewer_converts(start, report_.candidates, multiplications, joins, share);
      const Point& scored = point(widths);
      report_.converts.push_back(
          {share, convert_cost(widths, joins), bit_ops(widths) / baseline, scored.score(), scored.mix.mapping});
      if (share >= wanted && scored.is_accurate()) report_.search.chosen = widths;
    }
  }

  const Space& space_;
  const Model& model_;
  Trials& trials_;
  const Job& job_;
  const GroupSettings& settings_;
  GroupReport& report_;
  std::vector<PlacedGroup> groups_;
  std::map<GroupWidths, const Point*> points_;
  std::map<Precision, Candidate> uniform_;
};

}  // namespace

Strategy greedy_strategy(GroupSettings settings) {
  return [settings = std::move(settings)](const Space& space, Trials& trials, SearchResult& result) -> const Point* {
    const Point& found = GroupedSearch(space, trials, settings, result.by_group.emplace()).run();
    if (!trials.is_too_slow(found)) return &found;
    trials.job().context.monitor().note(
        "the mix that the groups lead to is no faster than float here, so it is not written");
    trials.measure_plainly({trials.objective().most_exact()});
    return nullptr;
  };
}

}  // namespace bitwright
