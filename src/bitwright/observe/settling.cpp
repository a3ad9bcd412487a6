#include "bitwright/observe/settling.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/kernels.h"

namespace bitwright {
namespace {

/// A maximum never stops growing. These limits hold for a round that doubles the batches.
bool has_settled(const std::vector<std::optional<Range>>& before, const std::vector<std::optional<Range>>& after) {
  constexpr double most_mean_growth = 0.15;
  constexpr double most_growth = 1.5;
  double sum = 0;
  for (std::size_t i = 0; i < after.size(); ++i) {
    const auto [old, now] = std::tie(before[i], after[i]);
    // A tensor that no batch has reached may lie in a branch that a later one takes.
    if (!old || !now) return false;
    const double growth = *now == *old ? 0 : (now->max - now->min) / (old->max - old->min) - 1;
    if (!(growth < most_growth)) return false;
    sum += growth;
  }
  return sum <= most_mean_growth * static_cast<double>(after.size());
}

/// It knows the least and the greatest of some figures of each input.
class InputRecords {
 public:
  /// Returns true if the batch breaks one of them.
  bool add(const Batch& batch) {
    bool breaks = false;
    for (const auto& [name, input] : batch.inputs) {
      if (!is_numeric(input.type()) || input.size() == 0) continue;
      const Tensor floats = convert(input, ElemType::float32);
      const auto values = floats.values<float>();
      const Summary summary = summarize(values);
      const auto count = static_cast<double>(values.size());
      const double energy = sum_errors(values, values).signal / count;
      for (int i = 0; const double figure : {double{summary.min}, double{summary.max}, energy, count}) {
        const auto [known, is_new] = records_.try_emplace({name, i++}, figure, figure);
        auto& [least, most] = known->second;
        breaks |= is_new || !(figure >= least && figure <= most);
        least = std::min(least, figure);
        most = std::max(most, figure);
      }
    }
    return breaks;
  }

 private:
  std::map<std::pair<std::string, int>, std::pair<double, double>> records_;
};

}  // namespace

void observe_until_settled(Collector& collector, const BatchStream& batches,
                           const std::function<std::size_t(std::size_t)>& fold_of, std::size_t least,
                           const Context& context) {
  InputRecords records;
  std::size_t position = 0;
  std::size_t observed = 0;
  const auto observe = [&](std::size_t end, bool takes_all) {
    const auto next = [&]() -> std::optional<Task> {
      context.monitor().progress("calibrating", position, batches.size);
      std::optional<Batch> batch = position < end ? batches.next() : std::nullopt;
      if (!batch) return std::nullopt;
      const std::size_t own = position++;
      if (!records.add(*batch) && !takes_all) return Task{[] {}};
      ++observed;
      return Task{[&, own, batch = *std::move(batch)] {
        within(batch.source, [&] { collector.observe(batch, own, fold_of(own)); });
      }};
    };
    run_tasks(next, 0, context.workers(), "", silent());
  };
  observe(least / 2, true);
  for (bool is_settled = false; !is_settled && position < batches.size;) {
    const auto before = collector.ranges();
    observe(2 * position, true);
    is_settled = has_settled(before, collector.ranges());
  }
  observe(batches.size, false);
  if (observed < batches.size)
    context.monitor().note(fmt::format(
        "the ranges settled, so calibration ran {} of its {} batches; with a --precision or --effort high it runs all",
        observed, batches.size));
}

}  // namespace bitwright
