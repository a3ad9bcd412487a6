#include "bitwright/search/space.h"

#include <algorithm>

#include "bitwright/core/kernels.h"
#include "bitwright/core/metrics.h"
#include "bitwright/observe/observers.h"
#include "bitwright/quant/block_layout.h"
#include "bitwright/quant/rules.h"

namespace bitwright {
namespace {

/// An integer operator without weights takes about this much room in the file.
constexpr double operator_overhead_bytes = 200;

Config settings_of(Config config) {
  config.precision.reset();
  return config;
}

/// A gap is no candidate, so it gets the first slot's config.
Mapping without_gaps(Mapping slot, const Mapping& first) {
  const auto fill = [&](auto rules, auto setter) {
    for (std::size_t i = 0; i < (first.*rules)().size(); ++i) {
      const auto& [key, config] = (first.*rules)()[i];
      if (!(slot.*rules)()[i].second) (slot.*setter)(key, config);
    }
  };
  fill(&Mapping::op_types, &Mapping::set_op_type);
  fill(&Mapping::regexes, &Mapping::set_regex);
  fill(&Mapping::names, &Mapping::set_name);
  fill(&Mapping::orders, &Mapping::set_order);
  return slot;
}

/// Keeps only the settings that decide anything.
Config config_of(Precision precision, const Config& settings) {
  return Config{precision}.over(has_integer_weights(precision) ? settings : Config{});
}

/// Returns true if a node without weights needs a rule of its own to run as `wanted`.
bool needs_rule(const Node& node, Precision wanted, Precision ruled, Precision placed, const Target& target) {
  if (is_static(wanted)) return info(ruled).runs_as != wanted;
  // Moving codes loses nothing, and the planner does that only behind a layer that gives them.
  return is_static(placed) && (!target.kernel(node.op, placed)->same_scale || target.kernel(node.op, placed)->anywhere);
}

void weigh(Space::Option& option, const Model& model, const Plan& plan, NodeId id) {
  for (const Weight& weight : weights_of(model, model[id])) {
    const Value& value = model[model[id].input(weight.slot)];
    const Tensor& tensor = *model.constant(model[id].input(weight.slot));
    const auto count = static_cast<double>(tensor.size());
    double bytes = count * bit_width(tensor.type()) / 8;
    if (const auto planned = plan.uses.find({id, weight.slot}); planned != plan.uses.end()) {
      const Encoding& encoding = plan[planned->second].encoding;
      const auto scales = static_cast<double>(encoding.scales.size());
      // A static layer's bias has scales too.
      const double per_scale = is_static(option.precision()) ? 9 : 4;
      bytes = encoding.block != 0 ? block_bytes(count, scales, encoding.block_bits())
                                  : (encoding.has_four_bits() ? count / 2 : count) + per_scale * scales;
      option.weight_error += sum_errors(encoding.scales, encoding.scales).signal / scales * count / 12;
    } else if (is_storage_only(option.precision())) {
      constexpr double relative_error = 4e-8;
      bytes = 2 * count;
      option.weight_error += relative_error * error_between(tensor, tensor).value_or(ErrorSums{}).signal;
    }
    option.bytes += bytes / static_cast<double>(value.uses.size());
  }
}

}  // namespace

std::vector<Mapping> candidate_mappings(const std::vector<Mapping>& given, const std::vector<Precision>& usual) {
  std::vector<Config> globals;
  for (const Mapping& slot : given) {
    const Config global = slot.global_config();
    if (global.precision) {
      globals.push_back(global);
    } else if (slot.global() || !slot.has_global()) {
      for (const Precision precision : usual) {
        if (const Config config = Config{precision}.over(global); std::ranges::count(globals, config) == 0)
          globals.push_back(config);
      }
    }
  }
  if (globals.empty()) globals.push_back(Config::in_float());
  std::vector<Mapping> slots;
  for (std::size_t i = 0; i < std::max(given.size(), globals.size()); ++i) {
    slots.push_back(without_gaps(given[std::min(i, given.size() - 1)], given[0]));
    slots.back().set_global(globals[std::min(i, globals.size() - 1)]);
  }
  return slots;
}

Space::Space(const Job& job, std::vector<Mapping> slots, PlanOptions options)
    : job_(job), slots_(std::move(slots)), options_(std::move(options)) {
  job.calibration.collect_for(slots_);
  PlanOptions any_layer = options_;
  any_layer.narrow_vocabulary = true;
  for (const Mapping& slot : slots_) {
    job.context.monitor().progress("planning", planned_.size(), slots_.size());
    planned_.push_back(plan_candidate(job, slot, any_layer));
  }
  job.context.monitor().progress("planning", slots_.size(), slots_.size());
  find_sites();
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) add_options(slot);
}

std::optional<std::size_t> Space::site_of(NodeId id) const {
  return positions_.contains(id) ? std::optional(positions_.at(id)) : std::nullopt;
}

void Space::find_sites() {
  std::set<NodeId> changeable;
  std::map<NodeId, NodeId> heads;
  for (const Candidate& candidate : planned_) {
    for (const Kernel& kernel : candidate.plan.kernels) {
      if (!is_quantized(kernel.precision)) continue;
      changeable.insert(kernel.node);
      if (const NodeId clamp = following_clamp(model(), kernel.node); clamp != NodeId::none) heads[clamp] = kernel.node;
    }
    for (const Fusion& fusion : candidate.plan.fusions) {
      for (const NodeId member : fusion.members) {
        if (member != fusion.members[0] && !has(model()[member], Trait::product)) heads[member] = fusion.members[0];
      }
    }
  }
  for (const NodeId id : model().nodes()) {
    if (const auto head = heads.contains(id) ? site_of(heads.at(id)) : std::nullopt) {
      sites_[*head].followers.push_back(id);
      positions_[id] = *head;
    } else if (changeable.contains(id)) {
      const OperatorSupport* support = job_.target.kernel(model()[id].op, precision_of({{8}}));
      positions_[id] = sites_.size();
      sites_.push_back({.node = id,
                        .is_layer = has(model()[id], Trait::product) || !weights_of(model(), model()[id]).empty(),
                        .float_output = support && support->float_output});
    }
  }
}

void Space::add_options(std::size_t slot) {
  const Plan& plan = planned_[slot].plan;
  const auto rules = resolve_rules(model(), slots_[slot], job_.target);
  std::map<NodeId, Kernel> kernels = plan.kernels_by_node();
  Assignment& assignment = under_.emplace_back();
  for (Site& site : sites_) {
    const Precision precision = kernels[site.node].precision;
    site.is_own = site.is_layer && rules.at(site.node).kind > RuleKind::global;
    Option option{config_of(precision, site.is_layer ? rules.at(site.node).config : Config{}), slot,
                  is_static(precision) && !site.is_layer ? operator_overhead_bytes : info(precision).overhead_bytes};
    const auto known = std::ranges::find(site.options, option.config, &Option::config);
    assignment.push_back(known - site.options.begin());
    if (known != site.options.end()) continue;
    weigh(option, model(), plan, site.node);
    const ValueId result = model()[site.last()].output();
    if (is_static(precision) && plan.uses.contains(Layer::input(site.node)))
      option.input = plan[plan.uses.at(Layer::input(site.node))].encoding;
    if (plan.values.contains(result)) option.output = plan[plan.values.at(result)].encoding;
    site.options.push_back(std::move(option));
  }
}

/// Returns the first slot's rules, under the global precision that most layers have.
Mapping Space::base_for(const Assignment& assignment) const {
  std::map<Precision, int> counts;
  for (std::size_t site = 0; site < sites_.size(); ++site)
    counts[option(assignment, site).precision()] += sites_[site].is_layer ? 1 : 0;
  const Mapping& first = slots_[0];
  const Mapping& commonest = *std::ranges::max_element(slots_, {}, [&](const Mapping& slot) {
    const Precision precision = global_precision(slot);
    return std::pair{counts[precision], sites_.empty() && !is_quantized(precision)};
  });
  const Config settings = settings_of(first.global_config());
  // The settings of one candidate would fill the gaps of the others.
  const bool are_common =
      std::ranges::all_of(slots_, [&](const Mapping& slot) { return settings_of(slot.global_config()) == settings; });
  Mapping base;
  base.set_global(Config{global_precision(commonest)}.over(are_common ? settings : Config{}));
  for (const auto& [key, config] : first.op_types()) base.set_op_type(key, config);
  for (const auto& [key, config] : first.regexes()) base.set_regex(key, config);
  for (const auto& [key, config] : first.names()) base.set_name(key, config);
  for (const auto& [name, rule] : first.tensors()) base.set_tensor(name, rule);
  // An order rule would beat the name rule that says the choice.
  for (std::size_t i = 0; i < first.orders().size(); ++i) {
    const auto& [key, config] = first.orders()[i];
    const auto agrees = [&](const Mapping& slot) { return slot.orders()[i].second == config; };
    if (std::ranges::all_of(slots_, agrees) && (!config || config->precision)) base.set_order(key, config);
  }
  return base;
}

/// Layers are corrected first, because what lies between them mostly follows by itself.
std::map<NodeId, Config> Space::corrections(const Mapping& mapping, const Assignment& assignment) const {
  const auto rules = resolve_rules(model(), mapping, job_.target);
  const auto placed = planned_precisions(job_, mapping, options_);
  std::map<NodeId, Config> of_layers;
  std::map<NodeId, Config> of_others;
  for (std::size_t i = 0; i < sites_.size(); ++i) {
    const Site& site = sites_[i];
    const Option& wanted = option(assignment, i);
    const NodeRule& rule = rules.at(site.node);
    const Precision runs = info(wanted.precision()).runs_as;
    const Precision given = placed.at(site.node);
    const bool may_have_four_bits = is_narrow(given) && as_layer(model(), model()[site.node]);
    if (site.is_layer && config_of(may_have_four_bits ? rule.precision() : given, rule.config) != wanted.config)
      of_layers[site.node] = wanted.config;
    if (!site.is_layer && needs_rule(model()[site.node], runs, rule.precision(), given, job_.target))
      of_others[site.node] = {runs};
    for (const NodeId id : site.followers) {
      if (is_static(placed.at(id)) && placed.at(id) != runs && rules.at(id).kind <= RuleKind::global)
        of_others[id] = is_static(runs) ? Config{runs} : Config::in_float();
    }
  }
  return of_layers.empty() ? of_others : of_layers;
}

Mix Space::mix_of(const Assignment& assignment, const std::function<std::string(std::size_t)>& reason_for) const {
  // A name may be the start of other nodes' paths, which then need rules of their own.
  constexpr int most_rounds = 5;
  Mix mix{base_for(assignment)};
  const Config global = mix.mapping.global_config();
  for (int round = 0; round < most_rounds; ++round) {
    const Mapping before = mix.mapping;
    for (const auto& [id, config] : corrections(before, assignment)) {
      if (model()[id].origins.empty()) continue;
      const Config bare{config.precision};
      mix.mapping.set_name(model().label(id), bare.over(global) == config ? bare : config);
      mix.reasons[id] = reason_for(positions_.at(id));
    }
    if (mix.mapping == before) break;
  }
  return mix;
}

}  // namespace bitwright
