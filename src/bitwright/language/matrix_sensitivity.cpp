#include "bitwright/language/matrix_sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/kernels.h"
#include "bitwright/language/matrix_noise.h"
#include "bitwright/language/stage_trials.h"

namespace bitwright {
namespace {

/// Returns the noise of a format, beside that of 4 bits in blocks of 32.
double usual_noise(const Config& config) {
  const Precision precision = config.precision_or_float();
  if (!has_blocks(precision)) return is_quantized(precision) ? 1e-5 : 0;
  const auto [bits, size] = BlockFormat::of(config);
  return std::pow(15.0 / ((1 << bits) - 1), 2) * std::pow(size / 32.0, 0.35);
}

Config probed_format(const Matrix& matrix, const Formats& options) {
  return Config{.precision = Precision::w4, .block_size = matrix.takes_blocks_of(32) ? 32 : 16}.over(options.at(0));
}

/// It runs all trials through one stage before any enters the next.
class SensitivityPass {
 public:
  SensitivityPass(const FittingJob& job, const std::vector<Formats>& options, const TiedHessians& observed,
                  std::span<const Sequence> fitting, std::span<const Sequence> probes)
      : job_(job),
        options_(options),
        observed_(observed),
        cache_(job.cache_budget()),
        fitting_(cache_, job.model, fitting),
        exact_(cache_, job.model, probes),
        losses_(guess_sensitivity(options)),
        kls_(options.size(), std::vector<double>(probes.size())) {}

  void run(const ModelStage& stage, bool is_last) {
    const int workers = job_.context.workers();
    const Hessian hessian = stage.products.empty() ? Hessian(0) : hessian_at(job_, stage, fitting_);
    for (const auto& [matrix, residual] : stage.products) weigh_options(matrix, stage, hessian);
    const Model in_float = stage.runnable(exact_[0], job_.matrices, {});
    const Session plain = job_.context.open(in_float, {.keeps_memory = false});
    std::map<std::size_t, Model> changed;
    for (const auto& [id, matrix] : stage.readers) {
      if (options_[matrix].size() < 2 || changed.contains(matrix)) continue;
      changed.emplace(matrix, stage.runnable(exact_[0], job_.matrices, {{matrix, quantizer_of(matrix, hessian)}}));
      const auto [trial, is_new] = trials_.try_emplace(matrix, cache_, exact_.size());
      for (std::size_t i = 0; is_new && i < exact_.size(); ++i) trial->second.set(i, exact_[i]);
    }
    if (!is_last) fitting_.advance(stage, plain, workers);
    exact_.advance(stage, plain, workers);
    const std::vector<std::size_t> started = transformed(trials_, [](const auto& entry) { return entry.first; });
    const StageTrials runner(stage, in_float, is_last ? &exact_ : nullptr, job_.context);
    for_each_task(started.size(), runner.width(), "probing", silent(), [&](std::size_t task) {
      const std::size_t matrix = started[task];
      kls_[matrix] = runner.run(trials_.at(matrix), changed.contains(matrix) ? &changed.at(matrix) : nullptr);
    });
  }

  std::vector<std::vector<double>> finish() && {
    for (std::size_t matrix = 0; matrix < losses_.size(); ++matrix) {
      // A matrix that these samples do not reach may still matter a little.
      const double kl =
          std::max(std::reduce(kls_[matrix].begin(), kls_[matrix].end()) / static_cast<double>(exact_.size()), 1e-7);
      for (double& loss : losses_[matrix]) loss *= kl;
    }
    return std::move(losses_);
  }

 private:
  /// A table is read again by later stages, and keeps its quantizer.
  Quantizer quantizer_of(std::size_t index, const Hessian& hessian) {
    const Matrix& matrix = job_.matrices[index];
    const Config format = probed_format(matrix, options_[index]);
    if (!matrix.is_table()) return fit_matrix(job_, matrix, format, &hessian).quantizer;
    const Hessian* tied = observed_.contains(index) ? &observed_.at(index) : nullptr;
    if (!tables_.contains(index)) tables_[index] = fit_matrix(job_, matrix, format, tied).quantizer;
    return tables_[index];
  }

  void weigh_options(std::size_t index, const ModelStage& stage, const Hessian& hessian) {
    const Formats& options = options_[index];
    if (options.size() < 2) return;
    const Tensor channels = some_channels(job_.matrices[index]);
    const Tensor inputs = rows_at(exact_, 0, exact_.size(), stage.input, channels.shape()[1]);
    Formats formats = options;
    formats.push_back(probed_format(job_.matrices[index], options));
    std::vector<double> noises(formats.size());
    for_each_task(formats.size(), job_.context.workers(), "probing", silent(),
                  [&](std::size_t i) { noises[i] = noise_of(job_, channels, formats[i], hessian, inputs); });
    for (std::size_t i = 0; i < options.size(); ++i) {
      if (noises[i] > 0 && noises.back() > 0) losses_[index][i] = noises[i] / noises.back();
    }
  }

  const FittingJob& job_;
  const std::vector<Formats>& options_;
  const TiedHessians& observed_;
  ActivationCache cache_;
  Activations fitting_;
  Activations exact_;
  std::map<std::size_t, Activations> trials_;
  std::map<std::size_t, Quantizer> tables_;
  std::vector<std::vector<double>> losses_;
  std::vector<std::vector<double>> kls_;
};

}  // namespace

std::vector<std::vector<double>> guess_sensitivity(const std::vector<Formats>& options) {
  return transformed(options, [](const Formats& own) { return transformed(own, usual_noise); });
}

std::vector<std::vector<double>> measure_sensitivity(const FittingJob& job, const std::vector<Formats>& options,
                                                     const TiedHessians& observed, std::span<const Sequence> fitting,
                                                     std::span<const Sequence> probes) {
  SensitivityPass pass(job, options, observed, fitting, probes);
  const std::vector<ModelStage>& stages = job.model.stages();
  for (std::size_t done = 0; const ModelStage& stage : stages) {
    job.context.monitor().progress("probing", done++, stages.size());
    pass.run(stage, done == stages.size());
  }
  return std::move(pass).finish();
}

}  // namespace bitwright
