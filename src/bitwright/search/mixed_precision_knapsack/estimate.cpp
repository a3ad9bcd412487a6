#include "bitwright/search/mixed_precision_knapsack/estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "bitwright/core/error.h"
#include "bitwright/onnx/save.h"
#include "bitwright/plan/precision.h"

namespace bitwright {
namespace {

/// Bit-ops leave out all but products. Between mixes that have as many, the one that moves fewer bits is the better.
/// On a microcontroller that is no mere tie: converting an element takes as long as many products.
double moved_bit_price(const Target& target) { return target.writes_tflite() ? 8 * target.costs.conversion : 0.02; }

double float_bytes_of(const Model& model, NodeId id) {
  double bytes = 0;
  for (const Weight& weight : weights_of(model, model[id])) {
    const ValueId value = model[id].input(weight.slot);
    const Tensor& tensor = *model.constant(value);
    bytes +=
        static_cast<double>(byte_count(tensor.type(), tensor.shape())) / static_cast<double>(model[value].uses.size());
  }
  return bytes;
}

/// Kernels that are alike take as long, whatever their profiles say.
std::string likeness_of(const Model& model, NodeId id, const MacCounts& macs) {
  const Tensor* weights = model.constant(model[id].input(1));
  return model[id].op + (weights ? to_string(weights->shape()) : "") + std::to_string(macs.multiplications_of(id)) +
         std::to_string(macs.elements_of(model[id].input(0)));
}

std::set<std::size_t> last_layers_of(const Space& space) {
  const Model& model = space.model();
  std::set<std::size_t> last;
  std::set<ValueId> before_a_layer;
  const std::vector<NodeId> nodes = model.nodes();
  for (const NodeId id : nodes | std::views::reverse) {
    const auto site = space.site_of(id);
    const bool is_layer = site && space.sites()[*site].is_layer && space.sites()[*site].node == id;
    const bool is_followed =
        std::ranges::any_of(model[id].outputs, [&](ValueId output) { return before_a_layer.contains(output); });
    if (is_layer && !is_followed) last.insert(*site);
    if (is_layer || is_followed) before_a_layer.insert(model[id].inputs.begin(), model[id].inputs.end());
  }
  return last;
}

}  // namespace

Estimate::Estimate(const Space& space, const MacCounts& macs, double float_bytes, const Target& target)
    : space_(&space), macs_(&macs), bytes_per_conversion_(110 / float_bytes), last_layers_(last_layers_of(space)) {
  // A layer that no sample reaches must still be most exact in float.
  constexpr double least_noise = 1e-14;
  const Model& model = space.model();
  const double float_bit_ops = std::max(macs.bit_ops(model, {}), 1.0);
  const double bit_ops_per_moved_bit = moved_bit_price(target);
  per_element_.bit_ops = 8 * bit_ops_per_moved_bit / float_bit_ops;
  rest_.size = static_cast<double>(saved_size(model)) / float_bytes;
  for (const Space::Site& site : space.sites()) {
    rest_.size -= float_bytes_of(model, site.node) / float_bytes;
    const double most_error = std::ranges::max(site.options, {}, &Space::Option::weight_error).weight_error;
    entries_.emplace_back();
    couplings_.sites.emplace_back();
    for (const Space::Option& option : site.options) {
      const double bit_ops = macs.multiplications_of(site.node) * bit_ops_of(model, site.node, option.precision()) +
                             bit_ops_per_moved_bit * macs.elements_of(model[site.node].input(0)) *
                                 widths_of(option.precision()).activation.bits;
      const double rounded = is_narrow(option.precision()) ? 2 : computes_in_integers(option.precision()) ? 1 : 0;
      // Weights that are only stored smaller are unpacked as the model loads, and the packed ones linger.
      const PrecisionInfo& running = info(info(option.precision()).runs_as);
      const double memory = float_bytes_of(model, site.node) * running.weights.bits / 32 +
                            (running.precision != option.precision() ? option.bytes : 0);
      entries_.back().push_back({{0, option.bytes / float_bytes, bit_ops / float_bit_ops, memory / float_bytes},
                                 least_noise * (rounded + (most_error > 0 ? option.weight_error / most_error : 0))});
      couplings_.sites.back().push_back({{}, is_narrow(option.precision())});
    }
  }
  for (const auto& [id, elements] : macs.elements) add_conversions(id);
}

void Estimate::add_conversions(ValueId id) {
  const Model& model = space_->model();
  const auto writer = space_->site_of(model[id].producer);
  std::vector<std::size_t> readers;
  bool needs_floats = model[id].output_count > 0;
  for (const Use use : model[id].uses) {
    const auto reader = space_->site_of(use.node);
    if (reader && reader != writer) readers.push_back(*reader);
    needs_floats |= !reader && !has(model[use.node], Trait::reads_shape);
  }
  const Price price{macs_->elements_of(id), 0};
  const auto written = writer ? std::vector{*writer} : std::vector<std::size_t>{};
  if (!readers.empty()) couplings_.couplings.push_back({readers, written, price});
  if (writer && !space_->sites()[*writer].float_output && (needs_floats || !readers.empty()))
    couplings_.couplings.push_back({written, needs_floats ? std::vector<std::size_t>{} : readers, price});
}

double Estimate::converted_elements(const Assignment& assignment) const { return couplings_.price_of(assignment).cost; }

void Estimate::set_slot_times(std::size_t slot, const KernelTimes& in_float, const KernelTimes& times) {
  const Assignment& assignment = space_->under(slot);
  std::map<std::string, std::vector<std::size_t>> alike;
  for (std::size_t site = 0; site < entries_.size(); ++site) {
    const Space::Option& option = space_->option(assignment, site);
    if (option.slot != slot || runs_as_float(option.precision())) continue;
    entries_[site][assignment[site]].is_allowed = !times.sites.empty();
    alike[likeness_of(space_->model(), space_->sites()[site].node, *macs_)].push_back(site);
  }
  if (times.sites.empty() || alike.empty()) return;
  // A back end may have no profiler, and then the multiplications share the time out.
  const bool is_profiled = std::ranges::max(times.sites) > 0;
  const auto weight_of = [&](std::size_t site) {
    return is_profiled ? times.sites[site] : macs_->multiplications_of(space_->sites()[site].node);
  };
  double total = 0;
  for (const auto& [likeness, sites] : alike) {
    double change = 0;
    for (const std::size_t site : sites) {
      change += (times.sites[site] - in_float.sites[site]) / static_cast<double>(sites.size());
      total += weight_of(site);
    }
    for (const std::size_t site : sites) entries_[site][assignment[site]].costs.time = in_float.sites[site] + change;
  }
  if (const double elements = converted_elements(assignment); elements > 0 && per_element_.time == 0)
    per_element_.time = times.conversions / elements;
  const double unexplained = total > 0 ? (times.whole - costs_of(assignment).time) / total : 0;
  for (const auto& [likeness, sites] : alike) {
    double weight = 0;
    for (const std::size_t site : sites) weight += weight_of(site) / static_cast<double>(sites.size());
    for (const std::size_t site : sites) entries_[site][assignment[site]].costs.time += unexplained * weight;
  }
}

void Estimate::set_times(const KernelTimes& in_float, const std::vector<KernelTimes>& by_slot) {
  rest_.time = in_float.whole - std::reduce(in_float.sites.begin(), in_float.sites.end());
  for (std::size_t site = 0; site < entries_.size(); ++site) {
    for (Entry& entry : entries_[site]) entry.costs.time = in_float.sites.at(site);
  }
  for (std::size_t slot = 0; slot < by_slot.size(); ++slot) set_slot_times(slot, in_float, by_slot[slot]);
  forbid([](std::size_t, const Space::Option&) { return false; });
  // No later layer averages out the rounding of an output, which costs about a decibel.
  constexpr double share_for_last_layers = 0.02;
  double fastest = in_float.whole;
  for (const KernelTimes& times : by_slot) fastest = times.whole > 0 ? std::min(fastest, times.whole) : fastest;
  last_layer_time_ = share_for_last_layers * fastest / std::max(static_cast<double>(last_layers_.size()), 1.0);
}

void Estimate::set_size(std::size_t slot, double size) {
  const Assignment& assignment = space_->under(slot);
  std::vector<Entry*> own;
  for (std::size_t site = 0; site < entries_.size(); ++site) {
    const Space::Option& option = space_->option(assignment, site);
    if (option.slot == slot && is_quantized(option.precision())) own.push_back(&entries_[site][assignment[site]]);
  }
  if (own.empty()) return;
  const double unexplained = (size - costs_of(assignment).size) / static_cast<double>(own.size());
  for (Entry* entry : own) entry->costs.size += unexplained;
  // A static kernel's own conversions have names as long as those between kernels.
  if (slot == 0 && converted_elements(assignment) > 0) bytes_per_conversion_ += std::max(unexplained / 3, 0.0);
}

void Estimate::count_arena(double float_bytes) {
  const LiveTensors& live = live_.emplace(*space_, *macs_);
  per_live_byte_ = 1 / float_bytes;
  // A peak is no sum, so these only steer the knapsack.
  for (std::size_t site = 0; site < entries_.size(); ++site) {
    for (std::size_t option = 0; const Space::Option& own : space_->sites()[site].options) {
      const int bits = is_static(own.precision()) ? info(own.precision()).activations.bits : 32;
      entries_[site][option++].costs.memory = live.pressure_of(site) * bits / 8 * per_live_byte_;
    }
  }
}

void Estimate::set_noises(const Noises& noises) {
  for (std::size_t site = 0; site < entries_.size(); ++site) {
    for (std::size_t option = 0; option < entries_[site].size(); ++option)
      entries_[site][option].noise += noises.own.at(site).at(option);
  }
  for (const Noises::Shared& shared : noises.shared) {
    if (std::ranges::any_of(shared.sites, [&](std::size_t site) { return site >= entries_.size(); }))
      fail("the checkpoint speaks of a layer that the model lacks; give --clean-start to discard it");
    couplings_.couplings.push_back({shared.sites, {}, {0, shared.noise}});
  }
}

bool Estimate::fit_conversions(const Assignment& assignment, double time) {
  const double elements = converted_elements(assignment);
  const double unexplained = time - costs_of(assignment).time;
  if (elements == 0 || std::abs(unexplained) < 0.03 * time) return false;
  per_element_.time = std::max(per_element_.time + unexplained / elements, per_element_.time / 3);
  return true;
}

void Estimate::anchor(const Assignment& assignment, std::optional<double> time, double size, double memory) {
  const Costs estimated = costs_of(assignment);
  rest_.time += time.value_or(estimated.time) - estimated.time;
  rest_.size += size - estimated.size;
  rest_.memory += memory - estimated.memory;
}

void Estimate::forbid(const std::function<bool(std::size_t, const Space::Option&)>& is_forbidden) {
  for (std::size_t site = 0; site < entries_.size(); ++site) {
    std::vector<Entry> entries = entries_[site];
    for (std::size_t option = 0; option < entries.size(); ++option)
      entries[option].is_allowed &= !is_forbidden(site, space_->sites()[site].options[option]);
    if (std::ranges::any_of(entries, &Entry::is_allowed)) entries_[site] = entries;
    entries_[site].back().is_allowed |= std::ranges::none_of(entries_[site], &Entry::is_allowed);
  }
}

Costs Estimate::costs_of(const Assignment& assignment) const {
  Costs sum = rest_;
  const auto add = [&](const Costs& more) {
    sum = {sum.time + more.time, sum.size + more.size, sum.bit_ops + more.bit_ops, sum.memory + more.memory};
  };
  for (std::size_t site = 0; site < entries_.size(); ++site) add(entries_[site][assignment[site]].costs);
  for (const Knapsack::Coupling& coupling : couplings_.couplings) {
    if (const double elements = coupling.price.cost; elements > 0 && couplings_.is_due(coupling, assignment))
      add({elements * per_element_.time, bytes_per_conversion_, elements * per_element_.bit_ops});
  }
  if (live_) sum.memory = rest_.memory + live_->peak_bytes(assignment) * per_live_byte_;
  return sum;
}

double Estimate::noise_of(const Assignment& assignment) const {
  double noise = couplings_.price_of(assignment).loss;
  for (std::size_t site = 0; site < entries_.size(); ++site) noise += entries_[site][assignment[site]].noise;
  return std::max(noise, 0.0);
}

double Estimate::handicap_of(std::size_t site, std::size_t option) const {
  const auto& options = space_->sites()[site].options;
  const Precision precision = options[option].precision();
  const bool yields =
      favours_dynamic && is_narrow(precision) && std::ranges::any_of(options, is_dynamic, &Space::Option::precision);
  return std::abs(entries_[site][option].costs.time) * (yields                      ? 0.25
                                                        : !runs_as_float(precision) ? 0.04
                                                                                    : 0) +
         (is_narrow(precision) && last_layers_.contains(site) ? last_layer_time_ : 0);
}

Assignment Estimate::solve(const Costs& weights, double budget) const {
  Knapsack problem{.couplings = couplings_.couplings};
  for (Knapsack::Coupling& coupling : problem.couplings) {
    double& cost = coupling.price.cost;
    cost = cost > 0 ? cost * per_element_.weighed(weights) + bytes_per_conversion_ * weights.size : 0;
  }
  std::vector<std::vector<std::size_t>> allowed(entries_.size());
  for (std::size_t site = 0; site < entries_.size(); ++site) {
    problem.sites.emplace_back();
    for (std::size_t option = 0; option < entries_[site].size(); ++option) {
      const Entry& entry = entries_[site][option];
      if (!entry.is_allowed) continue;
      allowed[site].push_back(option);
      problem.sites.back().push_back(
          {{entry.costs.weighed(weights) + handicap_of(site, option) * weights.time, entry.noise},
           couplings_.sites[site][option].is_narrow});
    }
  }
  Assignment assignment = problem.cheapest_within(budget);
  for (std::size_t site = 0; site < assignment.size(); ++site) assignment[site] = allowed[site][assignment[site]];
  return assignment;
}

}  // namespace bitwright
