#include "bitwright/measure/nearest_neighbours.h"

#include <algorithm>

#include "bitwright/measure/decisions.h"

namespace bitwright {

void keep_embeddings(BatchScore& score, std::size_t position, const OutputPair& pair) {
  constexpr std::size_t most_per_batch = 32;
  if (pair.expected.shape() != pair.actual.shape() || pair.expected.size() == 0 || !is_float(pair.expected.type()))
    return;
  const std::array models{ScoreRows(pair.task, pair.expected), ScoreRows(pair.task, pair.actual)};
  const std::size_t samples = pair.expected.rank() > 1 ? pair.expected.shape()[0] : 1;
  const std::size_t tokens = models[0].size() / samples;
  const std::vector<bool> live = live_rows(pair.task, pair.batch, models[0].size());
  for (std::size_t sample = 0; sample < std::min(samples, most_per_batch); ++sample) {
    std::array<std::vector<float>, 2> sums;
    for (const std::size_t side : {0, 1}) {
      std::vector<float>& sum = sums.at(side);
      sum.resize(models[0][0].size());
      for (std::size_t row = sample * tokens; row < (sample + 1) * tokens; ++row) {
        if (live[row]) std::ranges::transform(models.at(side)[row], sum, sum.begin(), std::plus());
      }
    }
    score.embeddings.emplace(position, std::move(sums));
  }
}

void score_nearest_neighbours(std::vector<BatchScore>& scores, std::size_t position) {
  // The time grows with the square of this.
  constexpr std::size_t most_samples = 256;
  std::vector<std::pair<BatchScore*, const std::array<std::vector<float>, 2>*>> all;
  for (BatchScore& score : scores) {
    for (const auto& [own, sides] : score.embeddings) {
      if (own == position && (all.empty() || sides[0].size() == all[0].second->at(0).size()))
        all.emplace_back(&score, &sides);
    }
  }
  const std::size_t count = std::min(all.size(), most_samples);
  const auto sample = [&](std::size_t i) { return all[i * all.size() / count]; };
  const auto similarities = [&](std::size_t i, std::size_t side) {
    std::vector<double> cosines(count, -2);
    for (std::size_t other = 0; other < count; ++other) {
      ErrorSums sums;
      sums.add(sample(i).second->at(side), sample(other).second->at(side));
      if (other != i) cosines[other] = sums.cosine();
    }
    return cosines;
  };
  // With two samples, each has no choice.
  for (std::size_t i = 0; i < count && count > 2; ++i) {
    const std::vector<double> expected = similarities(i, 0);
    const std::vector<double> actual = similarities(i, 1);
    Sums& sums = sample(i).first->sums.try_emplace({position, "agreement"}, 2).first->second;
    sums[0] += expected[std::ranges::max_element(actual) - actual.begin()] < std::ranges::max(expected) ? 1 : 0;
    sums[1] += 1;
  }
}

}  // namespace bitwright
