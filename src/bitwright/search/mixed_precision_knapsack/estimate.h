/// What any mix would cost and lose, without building it.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "bitwright/measure/kernel_times.h"
#include "bitwright/search/mixed_precision_knapsack/live_tensors.h"
#include "bitwright/search/mixed_precision_knapsack/noises.h"

namespace bitwright {

class Estimate {
 public:
  /// Until it is told otherwise, nothing takes time, and only the size of their steps tells options' noises apart.
  Estimate(const Space& space, const MacCounts& macs, double float_bytes, const Target& target);

  /// Fixed ranges mostly lose far more than those found at run time. With this, they must be much the faster.
  bool favours_dynamic = true;

  /// `by_slot` is of the mappings of the space. Options that the runtime refused are forbidden.
  void set_times(const KernelTimes& in_float, const std::vector<KernelTimes>& by_slot);
  /// Makes what the options of a mapping take add up to its model's size, long names and all.
  void set_size(std::size_t slot, double size);
  /// Makes memory the peak of live activations, and no longer the weights.
  void count_arena(double float_bytes);
  void set_noises(const Noises& noises);
  /// Makes conversions as dear as a mix's measured time says they are. Returns whether that is much of a change.
  bool fit_conversions(const Assignment& assignment, double time);
  /// Shifts all mixes by the same, so that this one has what was measured.
  void anchor(const Assignment& assignment, std::optional<double> time, double size, double memory);
  /// Each site keeps one option at least.
  void forbid(const std::function<bool(std::size_t site, const Space::Option&)>& is_forbidden);

  Costs costs_of(const Assignment& assignment) const;
  double noise_of(const Assignment& assignment) const;
  /// Finds the least weighted cost within a budget of noise. If nothing is within, it finds the least noise.
  Assignment solve(const Costs& weights, double budget) const;

 private:
  struct Entry {
    Costs costs;
    double noise = 0;
    bool is_allowed = true;
  };

  /// This is added to an option's time, because a gain within the error of timing is not worth any accuracy.
  double handicap_of(std::size_t site, std::size_t option) const;
  void add_conversions(ValueId id);
  double converted_elements(const Assignment& assignment) const;
  void set_slot_times(std::size_t slot, const KernelTimes& in_float, const KernelTimes& times);

  const Space* space_;
  const MacCounts* macs_;
  std::vector<std::vector<Entry>> entries_;
  /// The cost of each coupling is its number of elements, and its loss its noise.
  Knapsack couplings_;
  Costs per_element_;
  double bytes_per_conversion_;
  Costs rest_;
  std::optional<LiveTensors> live_;
  double per_live_byte_ = 0;
  /// No layer follows these sites. Each is given this much time to leave its result unrounded.
  std::set<std::size_t> last_layers_;
  double last_layer_time_ = 0;
};

}  // namespace bitwright
