#include "bitwright/search/mixed_precision_knapsack/noises.h"

#include <algorithm>

namespace bitwright {
namespace {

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

  /// An activation gives noise by way of one reader, or of all. These sites would round it.
  struct Part {
    std::size_t source;
    std::set<std::size_t> sites;
  };

  std::size_t add(Perturbations roundings) {
    sources_.push_back(std::move(roundings));
    return sources_.size() - 1;
  }

  void add_activation(ValueId id) {
    if (id == ValueId::none || is_rounded_earlier(model_, plan_, id)) return;
    const Perturbations roundings = activation_rounding(model_, plan_, id);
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
    if (!reader || !plan_.uses.contains(use) || !sites.insert(*reader).second || !passes_codes_on(model_, plan_, use))
      return;
    for (const ValueId output : model_[use.node].outputs) {
      for (const Use next : model_[output].uses) add_readers(next, sites);
    }
  }

  void add_dynamic(std::size_t position) {
    const Space::Site& site = space_.sites()[position];
    std::optional<std::size_t> source;
    for (std::size_t option = 0; option < site.options.size(); ++option) {
      const Precision precision = site.options[option].precision();
      if (!is_dynamic(precision) && precision != Precision::w8_blocks) continue;
      if (!source) source = add({{Perturbation::Place::input, site.node}});
      // Each block of the input has a range of its own, which leaves about a fifth of the noise.
      shares_.push_back({position, option, *source, is_dynamic(precision) ? 1 : 0.2});
    }
  }

  /// Other options have this noise too, by the size of their steps.
  void add_weights(std::size_t position) {
    const Space::Site& site = space_.sites()[position];
    const double own_error = space_.option(assignment_, position).weight_error;
    if (!(own_error > 0)) return;
    Perturbations roundings;
    for (const Weight& weight : weights_of(model_, model_[site.node]))
      roundings.push_back(weight_rounding(model_, plan_, {site.node, weight.slot}));
    const std::size_t source = add(std::move(roundings));
    for (std::size_t option = 0; option < site.options.size(); ++option)
      shares_.push_back({position, option, source, site.options[option].weight_error / own_error});
  }

  void add_rival_ranges(std::size_t position) {
    const Space::Site& site = space_.sites()[position];
    const Space::Option& own = space_.option(assignment_, position);
    const ValueId result = model_[site.last()].output();
    for (std::size_t option = 0; option < site.options.size() && is_narrow(own.precision()); ++option) {
      const Space::Option& rival = site.options[option];
      for (const auto& [id, encoding] :
           {std::pair{model_[site.node].input(0), &Space::Option::input}, std::pair{result, &Space::Option::output}}) {
        if (!is_narrow(rival.precision()) || !activations_.contains(id) || !(rival.*encoding) ||
            rival.*encoding == own.*encoding)
          continue;
        for (auto [part, end] = activations_.equal_range(id); part != end; ++part)
          shares_.push_back({position, option, part->second.source, -1});
        shares_.push_back({position, option, add(activation_rounding(model_, plan_, id, rival.*encoding)), 1});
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
                      const NoiseOptions& options, const MacCounts& macs, const Job& job) {
  const Sources sources(space, assignment, reference);
  return sources.noises(output_noises(reference.model, job.evaluator.tasks(), sources.all(), job.split.evaluation,
                                      options, macs, job.context));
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
