#include "bitwright/search/mixed_precision_knapsack/noises.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/measure/sensitivity.h"
#include "bitwright/plan/weights.h"

namespace bitwright {
namespace {

using Perturbations = std::vector<Perturbation>;

/// Some neighbouring sources of noise, which are measured as one until they prove to matter.
struct Bundle {
  std::size_t first = 0;
  std::size_t count = 1;
  std::vector<BatchScore> scores;
  double noise = 0;
};

double noise_in(const std::vector<BatchScore>& scores, const std::vector<double>& weights) {
  // What is wholly lost cannot be more so.
  constexpr double most_noise = 4;
  double noise = 0;
  const auto total = [&](std::size_t output, const char* metric) {
    Sums sums(4);
    for (const BatchScore& batch : scores) {
      if (const auto own = batch.sums.find({output, metric}); own != batch.sums.end())
        std::ranges::transform(own->second, sums, sums.begin(), std::plus());
    }
    return sums;
  };
  if (const Sums rows = total(0, "agreement"); std::ranges::count(weights, 0.0) == std::ssize(weights))
    return rows[1] > 0 ? 1 - rows[0] / rows[1] : 0;
  for (std::size_t output = 0; output < weights.size(); ++output) {
    const ErrorSums sums = as_errors(total(output, "sqnr_db"));
    const double share = sums.noise == 0 ? 0 : sums.noise / sums.signal;
    noise += weights[output] * (share < most_noise ? share : most_noise);
  }
  return noise;
}

class Halving {
 public:
  Halving(const std::vector<Perturbations>& sources, Replay& replay, const Probing& probing, const Context& context)
      : sources_(sources), replay_(replay), probing_(probing), context_(context), noises_(sources.size()) {}

  /// `runs` is how many replays of one batch the budget allows.
  std::vector<double> run(double runs) && {
    constexpr int most_doublings = 3;
    const double per_round = runs / (most_doublings + 1);
    const std::size_t count = std::min(sources_.size(), static_cast<std::size_t>(std::clamp(per_round, 24.0, 96.0)));
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t first = i * sources_.size() / count;
      active_.push_back({first, (i + 1) * sources_.size() / count - first});
    }
    batches_ = replay_.prepare(static_cast<std::size_t>(std::clamp(per_round / static_cast<double>(count), 1.0, 8.0)));
    measure();
    for (int doublings = 0;;) {
      std::ranges::stable_sort(active_, std::greater(), &Bundle::noise);
      active_.resize((active_.size() + 1) / 2);
      if (split()) {
        measure();
      } else if (++doublings > most_doublings || !double_batches()) {
        return std::move(noises_);
      }
    }
  }

 private:
  double active_noise() const {
    return std::transform_reduce(active_.begin(), active_.end(), 0.0, std::plus(), std::mem_fn(&Bundle::noise));
  }

  void measure() {
    for_each_task(active_.size(), replay_.width(), "probing", context_.monitor(), [&](std::size_t i) {
      Bundle& bundle = active_[i];
      if (bundle.scores.size() == batches_) return;
      Perturbations roundings;
      for (const Perturbations& source : std::span(sources_).subspan(bundle.first, bundle.count))
        std::ranges::copy(source, back_inserter(roundings));
      std::ranges::move(replay_.run(roundings, bundle.scores.size(), batches_), back_inserter(bundle.scores));
      bundle.noise = noise_in(bundle.scores, probing_.weights);
    });
    record();
  }

  void record() {
    for (const Bundle& bundle : active_)
      std::ranges::fill(std::span(noises_).subspan(bundle.first, bundle.count),
                        bundle.noise / static_cast<double>(bundle.count));
  }

  bool split() {
    const std::size_t before = active_.size();
    for (std::size_t i = 0; i < before; ++i) {
      const std::size_t first = active_[i].first;
      const std::size_t count = active_[i].count;
      if (count == 1) continue;
      active_[i] = {first, count / 2};
      active_.push_back({first + count / 2, count - count / 2});
    }
    return active_.size() > before;
  }

  bool double_batches() {
    const double before = active_noise();
    const std::size_t more = replay_.prepare(2 * batches_);
    if (std::exchange(batches_, more) == more) return false;
    measure();
    // Some samples are touchier than others, to every rounding alike.
    for (double& noise : noises_) noise *= before > 0 ? active_noise() / before : 1;
    record();
    return true;
  }

  const std::vector<Perturbations>& sources_;
  Replay& replay_;
  const Probing& probing_;
  const Context& context_;
  std::vector<double> noises_;
  std::vector<Bundle> active_;
  std::size_t batches_ = 0;
};

/// Lists the roundings to measure, and makes the noises of options out of theirs.
class Sources {
 public:
  Sources(const Space& space, const Assignment& assignment, const Candidate& reference)
      : space_(space), assignment_(assignment), model_(reference.model), plan_(reference.plan) {
    for (const Port& port : model_.inputs()) add_activation(port.value);
    for (const NodeId id : model_.nodes()) {
      for (const ValueId output : model_[id].outputs) add_activation(output);
    }
    for (const auto add : {&Sources::add_dynamic, &Sources::add_weights, &Sources::add_rival_ranges}) {
      for (std::size_t site = 0; site < assignment.size(); ++site) (this->*add)(site);
    }
  }

  const std::vector<Perturbations>& all() const { return sources_; }

  Noises noises(const std::vector<double>& measured) const {
    Noises found;
    for (const Space::Site& site : space_.sites()) found.own.emplace_back(site.options.size());
    for (const Share& share : shares_) found.own[share.site][share.option] += share.factor * measured[share.source];
    for (const auto& [id, part] : activations_)
      found.shared.push_back({{part.sites.begin(), part.sites.end()}, measured[part.source]});
    return found;
  }

 private:
  /// An option has this many times a source's noise.
  struct Share {
    std::size_t site;
    std::size_t option;
    std::size_t source;
    double factor;
  };

  /// The noise that rounding an activation gives by way of one reader, or of all; and the sites that would round it.
  struct Part {
    std::size_t source;
    std::set<std::size_t> sites;
  };

  std::size_t add(Perturbations roundings) {
    sources_.push_back(std::move(roundings));
    return sources_.size() - 1;
  }

  /// Whether the node's results are the codes that it reads at that input.
  bool hands_on(Use use) const {
    const Node& node = model_[use.node];
    return has(node, Trait::moves_values) && plan_.uses.contains(use) && plan_.values.contains(node.output()) &&
           plan_.uses.at(use) == plan_.values.at(node.output());
  }

  Perturbations roundings_of(ValueId id, const std::optional<Encoding>& other = {}) const {
    const NodeId producer = model_[id].producer;
    const bool is_codes = plan_.values.contains(id);
    if (is_codes && producer != NodeId::none) {
      const auto slot = std::ranges::find(model_[producer].outputs, id) - model_[producer].outputs.begin();
      return {{Perturbation::Place::output, producer, static_cast<int>(slot),
               other.value_or(plan_[plan_.values.at(id)].encoding)}};
    }
    Perturbations roundings;
    for (const Use use : model_[id].uses) {
      if (plan_.uses.contains(use))
        roundings.push_back(
            {Perturbation::Place::input, use.node, use.slot, other.value_or(plan_[plan_.uses.at(use)].encoding)});
    }
    return roundings;
  }

  void add_activation(ValueId id) {
    if (id == ValueId::none) return;
    const NodeId producer = model_[id].producer;
    const auto is_handed_on = [&](int slot) { return hands_on({producer, slot}); };
    if (producer != NodeId::none && plan_.values.contains(id) &&
        std::ranges::all_of(data_slots(model_[producer]), is_handed_on))
      return;
    const Perturbations roundings = roundings_of(id);
    if (roundings.empty() || bit_width(roundings[0].encoding.value_or(Encoding{}).type) != 8) return;
    std::set<std::size_t> writers;
    const auto writer = space_.site_of(model_[id].producer);
    if (writer && plan_.values.contains(id) && !space_.sites()[*writer].float_output) writers.insert(*writer);
    std::vector<Use> uses = model_[id].uses;
    std::erase_if(uses, [&](Use use) {
      return has(model_[use.node], Trait::reads_shape) || !(plan_.uses.contains(use) || plan_.values.contains(id));
    });
    if (uses.size() < 2 || model_[id].output_count > 0) {
      for (const Use use : uses) add_readers(use, writers);
      activations_.emplace(id, Part{add(roundings), writers});
      return;
    }
    // Unless its writer rounds it, each reader decides for itself.
    for (const Use use : uses) {
      std::set<std::size_t> sites = writers;
      add_readers(use, sites);
      activations_.emplace(id,
                           Part{add({{Perturbation::Place::input, use.node, use.slot, roundings[0].encoding}}), sites});
    }
  }

  void add_readers(Use use, std::set<std::size_t>& sites) const {
    const auto reader = space_.site_of(use.node);
    if (!reader || !plan_.uses.contains(use) || !sites.insert(*reader).second || !hands_on(use)) return;
    for (const ValueId output : model_[use.node].outputs) {
      for (const Use next : model_[output].uses) add_readers(next, sites);
    }
  }

  void add_dynamic(std::size_t position) {
    const Space::Site& site = space_.sites()[position];
    std::optional<std::size_t> source;
    for (std::size_t option = 0; option < site.options.size(); ++option) {
      if (!is_dynamic(site.options[option].precision())) continue;
      if (!source) source = add({{Perturbation::Place::input, site.node}});
      shares_.push_back({position, option, *source, 1});
    }
  }

  /// Other options have this noise too, by the size of their steps.
  void add_weights(std::size_t position) {
    const Space::Site& site = space_.sites()[position];
    const double own_error = space_.option(assignment_, position).weight_error;
    if (!(own_error > 0)) return;
    Perturbations roundings;
    for (const Weight& weight : weights_of(model_, model_[site.node])) {
      const Use use{site.node, weight.slot};
      roundings.push_back(
          {Perturbation::Place::weights, use.node, use.slot, {}, [this, use] { return rounded_weights(use); }});
    }
    const std::size_t source = add(std::move(roundings));
    for (std::size_t option = 0; option < site.options.size(); ++option)
      shares_.push_back({position, option, source, site.options[option].weight_error / own_error});
  }

  Tensor rounded_weights(Use use) const {
    const Tensor& exact = *model_.constant(model_[use.node].input(use.slot));
    if (!plan_.uses.contains(use)) return try_convert(exact, ElemType::float16).value_or(exact);
    const Quantizer& quantizer = plan_[plan_.uses.at(use)];
    return decode(encode(exact, quantizer), quantizer.encoding);
  }

  void add_rival_ranges(std::size_t position) {
    const Space::Site& site = space_.sites()[position];
    const Space::Option& own = space_.option(assignment_, position);
    const ValueId result = model_[site.followers.empty() ? site.node : site.followers.back()].output();
    for (std::size_t option = 0; option < site.options.size() && is_narrow(own.precision()); ++option) {
      const Space::Option& rival = site.options[option];
      for (const auto& [id, encoding] :
           {std::pair{model_[site.node].input(0), &Space::Option::input}, std::pair{result, &Space::Option::output}}) {
        if (!is_narrow(rival.precision()) || !activations_.contains(id) || !(rival.*encoding) ||
            rival.*encoding == own.*encoding)
          continue;
        for (auto [part, end] = activations_.equal_range(id); part != end; ++part)
          shares_.push_back({position, option, part->second.source, -1});
        shares_.push_back({position, option, add(roundings_of(id, rival.*encoding)), 1});
      }
    }
  }

  const Space& space_;
  const Assignment& assignment_;
  const Model& model_;
  const Plan& plan_;
  std::vector<Perturbations> sources_;
  std::vector<Share> shares_;
  std::multimap<ValueId, Part> activations_;
};

}  // namespace

Noises measure_noises(const Space& space, const Assignment& assignment, const Candidate& reference,
                      const Probing& probing, const MacCounts& work, const Job& job) {
  constexpr std::size_t most_batches = 64;
  const Sources sources(space, assignment, reference);
  if (sources.all().empty()) return sources.noises({});
  Replay replay(reference.model, job.split.evaluation.spread(most_batches), job.context);
  // The average replay starts half way.
  return sources.noises(Halving(sources.all(), replay, probing, job.context).run(probing.budget / (work.effort() / 2)));
}

bool has_rival_ranges(const Space& space) {
  return std::ranges::any_of(space.sites(), [](const Space::Site& site) {
    const auto first = std::ranges::find_if(site.options, is_narrow, &Space::Option::precision);
    return std::ranges::any_of(site.options, [&](const Space::Option& option) {
      return is_narrow(option.precision()) && (option.input != first->input || option.output != first->output);
    });
  });
}

}  // namespace bitwright
