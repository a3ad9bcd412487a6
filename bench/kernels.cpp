// The kernels' speed, beside a plain read of the same memory. Sizes fit the first cache, the second, and none.
#include "bitwright/core/kernels.h"

#include <benchmark/benchmark.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "bitwright/observe/ranges.h"
#include "bitwright/refine/hessian.h"

namespace bitwright {
namespace {

constexpr std::int64_t channels = 64;

std::vector<float> normal_values(std::size_t count) {
  std::seed_seq seed{1};
  std::mt19937 engine(seed);
  std::vector<float> values(count);
  std::ranges::generate(values, [&, normal = std::normal_distribution<float>()]() mutable { return normal(engine); });
  return values;
}

template <class Work>
void repeat(benchmark::State& state, std::span<const float> values, const Work& work) {
  while (state.KeepRunning()) {
    work();
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(values.size_bytes()));
}

void plain_read(benchmark::State& state) {
  const std::vector<float> zeros(state.range(), 0);
  repeat(state, zeros, [&] { benchmark::DoNotOptimize(std::memchr(zeros.data(), 1, zeros.size() * sizeof(float))); });
}

void summarize_along(benchmark::State& state, const Shape& shape, int axis) {
  const std::vector<float> values = normal_values(state.range());
  repeat(state, values, [&] { benchmark::DoNotOptimize(summarize(values, AxisSplit(shape, axis))); });
}

void summary(benchmark::State& state) { summarize_along(state, {1, state.range()}, 0); }
void summary_by_row(benchmark::State& state) { summarize_along(state, {channels, state.range() / channels}, 0); }
void summary_by_column(benchmark::State& state) { summarize_along(state, {state.range() / channels, channels}, 1); }

void count_all(benchmark::State& state, std::span<const float> values) {
  const Summary extremes = summarize(values);
  Histogram histogram;
  repeat(state, values, [&] { histogram.add(values, extremes); });
}

void histogram(benchmark::State& state) { count_all(state, normal_values(state.range())); }

void histogram_after_relu(benchmark::State& state) {
  std::vector<float> values = normal_values(state.range());
  for (float& value : values) value = std::max(value, 0.0F);
  count_all(state, values);
}

void errors(benchmark::State& state) {
  const std::vector<float> values = normal_values(state.range());
  const std::span<const float> all(values);
  repeat(state, all,
         [&] { benchmark::DoNotOptimize(sum_errors(all.first(all.size() / 2), all.last(all.size() / 2))); });
}

void rounding(benchmark::State& state) {
  const std::vector<float> values = normal_values(state.range());
  const std::vector scales(channels, 0.02F);
  const AxisSplit split(Shape{state.range() / channels, channels}, 1);
  std::vector<std::uint8_t> codes(values.size());
  repeat(state, values, [&] { round_to_bytes(values, split, scales.data(), {0, -127, 127}, codes.data()); });
}

/// XᵀX of 1,024 rows.
void hessian(benchmark::State& state) {
  const std::int64_t depth = state.range();
  const std::vector<float> rows = normal_values(1024 * depth);
  const Products products({});
  HessianAccumulator sums({.depth = depth, .width = 1}, depth);
  repeat(state, rows, [&] { sums.add(rows, products); });
}

void range_search(benchmark::State& state, Calibrator calibrator) {
  TensorStatistics statistics{.histogram = Histogram()};
  statistics.add(Tensor::list(normal_values(1 << 20)), std::nullopt, false);
  while (state.KeepRunning()) benchmark::DoNotOptimize(choose_range(statistics, calibrator));
}

void add_case(const std::string& name, void (*kernel)(benchmark::State&), std::int64_t target) {
  benchmark::RegisterBenchmark(name,
                               [=](benchmark::State& state) {
                                 hwy::SetSupportedTargetsForTest(target);
                                 kernel(state);
                               })
      ->Arg(1 << 12)
      ->Arg(1 << 17)
      ->Arg(1 << 24);
}

void add_cases() {
  const std::vector<std::pair<std::string, void (*)(benchmark::State&)>> kernels{
      {"summary", summary},
      {"summary_by_row", summary_by_row},
      {"summary_by_column", summary_by_column},
      {"histogram", histogram},
      {"histogram_after_relu", histogram_after_relu},
      {"errors", errors},
      {"rounding", rounding}};
  add_case("plain_read/any", plain_read, 0);
  for (const std::int64_t target : {HWY_AVX3, HWY_AVX2, HWY_NEON}) {
    if ((hwy::SupportedTargets() & target) == 0) continue;
    for (const auto& [name, kernel] : kernels) add_case(name + "/" + hwy::TargetName(target), kernel, target);
  }
  benchmark::RegisterBenchmark("hessian", hessian)->Arg(256)->Arg(1024);
  for (const Calibrator calibrator : {Calibrator::percentile, Calibrator::mse, Calibrator::entropy})
    benchmark::RegisterBenchmark("range_search/" + to_string(calibrator), range_search, calibrator);
}

}  // namespace
}  // namespace bitwright

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  bitwright::add_cases();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
