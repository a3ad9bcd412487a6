#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "bitwright/core/convert.h"
#include "bitwright/diagnose/survey.h"
#include "bitwright/measure/sensitivity.h"

namespace bitwright {
namespace {

/// Rounding in float32 stays under this share of a signal's power.
constexpr double least_noise = 1e-9;

/// A group holds the positions of layers, in order.
using Group = std::vector<std::size_t>;

std::optional<Tensor> with_error(const Tensor& tensor, const Tensor& error) {
  if (error.size() != tensor.size()) return std::nullopt;
  std::vector<float> values = to_vector<float>(single_precision(tensor));
  std::ranges::transform(values, error.values<float>(), values.begin(), std::plus());
  return try_convert({tensor.shape(), std::move(values)}, tensor.type());
}

Group noisy_layers(const std::vector<double>& noise) {
  Group order(noise.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t layer) { return !(noise[layer] > least_noise); });
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t layer) { return noise[layer]; });
  return order;
}

/// Returns a group for each of the noisiest layers, and one for all the others.
std::vector<Group> first_groups(const std::vector<LayerComparison>& layers, const Survey& surveyed) {
  constexpr std::size_t most = 5;
  std::vector<double> local;
  for (const LayerComparison& layer : layers)
    local.push_back(std::pow(layer.error(Track::Kind::local_output).value_or(ErrorSums{}).normalized_l2(), 2));
  std::set<std::size_t> suspects;
  std::set<std::size_t> others;
  for (const Group& order : {noisy_layers(local), noisy_layers(surveyed.channel_noise)}) {
    for (std::size_t rank = 0; rank < order.size(); ++rank) (rank < most ? suspects : others).insert(order[rank]);
  }
  std::vector<Group> groups;
  for (const std::size_t layer : suspects) {
    groups.push_back({layer});
    others.erase(layer);
  }
  if (!others.empty()) groups.emplace_back(others.begin(), others.end());
  return groups;
}

/// Adds the errors that B's layers make to runs of A.
class ErrorInjector {
 public:
  ErrorInjector(const SideBySide& models, const Tasks& tasks, const Survey& surveyed, const Samples& samples,
                const Context& context)
      : models_(models),
        tasks_(tasks),
        errors_(*surveyed.local_errors),
        context_(context),
        sensitivity_(models.a().graph(), tasks, samples,
                     {context.runtime, context.threads, context.monitor(), context.stop}),
        batches_(sensitivity_.prepare(samples.indices.size())) {}

  /// Files each group under the SQNR that its errors leave the model's worst output.
  void measure(const std::vector<Group>& groups, std::multimap<double, Group>& into) const {
    std::vector<Quality> qualities(groups.size());
    for_each_task(groups.size(), sensitivity_.width(), "ranking layers", context_.monitor(), [&](std::size_t i) {
      qualities[i] = quality_of(sensitivity_.run(errors_of(groups[i]), 0, batches_), tasks_);
    });
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (const auto sqnr_db = qualities[i].sqnr_db) into.emplace(*sqnr_db, groups[i]);
    }
  }

 private:
  Perturbations errors_of(const Group& group) const {
    Perturbations perturbations;
    for (const std::size_t layer : group) {
      const ValueId output = models_.a().running(models_.matching().pairs[layer].a.output);
      perturbations.emplace_back(at_output(models_.a().graph(), output)).edit =
          [this, layer](std::size_t batch, std::size_t call, const Tensor& tensor) {
            const std::vector<Tensor> calls =
                errors_.find({&models_.matching().pairs[layer], batch}).value_or(std::vector<Tensor>{});
            return call < calls.size() ? with_error(tensor, calls[call]) : std::nullopt;
          };
    }
    return perturbations;
  }

  const SideBySide& models_;
  const Tasks& tasks_;
  const ActivationCache& errors_;
  const Context& context_;
  Sensitivity sensitivity_;
  std::size_t batches_;
};

}  // namespace

std::vector<Finding> find_culprits(const SideBySide& models, const Tasks& tasks,
                                   const std::vector<LayerComparison>& layers, const Survey& surveyed,
                                   const Samples& samples, const Context& context) {
  const std::vector<Group> groups = first_groups(layers, surveyed);
  if (groups.empty()) return {};
  const ErrorInjector injector(models, tasks, surveyed, samples, context);
  std::multimap<double, Group> by_sqnr;
  injector.measure(groups, by_sqnr);
  const auto is_single = [](const auto& entry) { return entry.second.size() == 1; };

  // A small error can do much harm, as before a logarithm. Halve the group that does far more than any known layer.
  constexpr int most_halvings = 12;
  for (int halvings = 0; halvings < most_halvings; ++halvings) {
    const auto single = std::ranges::find_if(by_sqnr, is_single);
    if (single == by_sqnr.end() || single == by_sqnr.begin()) break;
    // Many ordinary layers add up too.
    const double far_db =
        std::max(3.0, 6 * std::log10(std::min<double>(static_cast<double>(by_sqnr.begin()->second.size()), 32)));
    if (!(by_sqnr.begin()->first < single->first - far_db)) break;
    const Group group = by_sqnr.extract(by_sqnr.begin()).mapped();
    const auto middle = group.begin() + std::ssize(group) / 2;
    injector.measure({{group.begin(), middle}, {middle, group.end()}}, by_sqnr);
  }

  // One that adds a hundredth of the worst one's noise is not worth a reader's time.
  constexpr double widest_gap_db = 20;
  constexpr std::size_t most = 3;
  std::vector<Finding> findings;
  for (const auto& [sqnr_db, group] : by_sqnr | std::views::filter(is_single) | std::views::take(most)) {
    if (sqnr_db < -10 * std::log10(least_noise) &&
        (findings.empty() || sqnr_db <= findings[0].output_sqnr_db + widest_gap_db))
      findings.push_back(
          {.layer = group[0], .output_sqnr_db = sqnr_db, .name = layers[group[0]].a.name, .op = layers[group[0]].a.op});
  }
  return findings;
}

}  // namespace bitwright
