#include "bitwright/language/fitting.h"

#include <algorithm>

#include "bitwright/core/convert.h"
#include "bitwright/core/kernels.h"
#include "bitwright/core/metrics.h"
#include "bitwright/core/platform.h"
#include "bitwright/core/spill.h"

namespace bitwright {
namespace {

MatrixView<const float> view_of(const Tensor& rows) {
  return {rows.values<float>().data(), rows.shape()[0], rows.shape()[1]};
}

/// Calls `visit(first, count, wave)` for runs of sequences that are long enough for a quick matrix product.
void for_each_wave(const Activations& activations, std::size_t position, std::int64_t depth, const auto& visit) {
  constexpr std::int64_t least_rows = 1024;
  // Both halves of the samples must get some.
  const std::size_t most = (activations.size() + 1) / 2;
  for (std::size_t first = 0, count = 0, wave = 0; first < activations.size(); first += count) {
    count = 0;
    for (std::int64_t rows = 0; rows < least_rows && count < most && first + count < activations.size(); ++count)
      rows += activations[first + count].at(position).size() / depth;
    visit(first, count, wave++);
  }
}

std::vector<float> difference(const Tensor& a, const Tensor& b) {
  std::vector<float> values = to_vector<float>(a);
  add_scaled(values, -1, b.values<float>().data());
  return values;
}

/// It gathers the sums for the matrices of one stage.
class StageSums {
 public:
  StageSums(const FittingJob& job, const ModelStage& stage)
      : job_(job), stage_(stage), depth_(job.matrices[stage.products.at(0).matrix].depth()), hessian_(depth_) {}

  /// A narrow matrix, and one that also repairs the residual stream, has sums of its own. The others share theirs.
  void inherit(const ModelStage::Product& product) {
    const Matrix& matrix = job_.matrices[product.matrix];
    if (product.residual || 2 * matrix.channels() < depth_) {
      const CrossProducts sums(depth_, matrix.channels());
      own_.try_emplace(product.matrix, InheritedError{{sums, sums}});
    } else if (!shared_) {
      shared_ = {{CrossProducts(depth_, depth_), CrossProducts(depth_, depth_)}, true};
    }
  }

  void gather(const Activations& exact, const Activations& rounded) {
    const int workers = job_.context.workers();
    for_each_wave(rounded, stage_.input, depth_, [&](std::size_t first, std::size_t count, std::size_t wave) {
      const auto lack_at = [&](std::size_t position, std::int64_t width) {
        return difference(rows_at(exact, first, count, position, width),
                          rows_at(rounded, first, count, position, width));
      };
      const Tensor inputs = rows_at(rounded, first, count, stage_.input, depth_);
      const std::int64_t rows = inputs.shape()[0];
      hessian_.add(view_of(inputs), job_.products, workers);
      if (!shared_ && own_.empty()) return;
      const std::vector<float> lack = lack_at(stage_.input, depth_);
      if (shared_)
        shared_->halves.at(wave % 2).add(view_of(inputs), {lack.data(), rows, depth_}, job_.products, workers);
      for (const auto& [index, residual] : stage_.products) {
        if (!own_.contains(index)) continue;
        const std::int64_t width = job_.matrices[index].channels();
        const bool has_residual =
            residual && exact[first].at(*residual).size() * depth_ == exact[first].at(stage_.input).size() * width;
        std::vector<float> errors = has_residual ? lack_at(*residual, width) : std::vector<float>(rows * width);
        add_product({errors.data(), rows, width}, {lack.data(), rows, depth_}, index);
        own_.at(index).halves.at(wave % 2).add(view_of(inputs), {errors.data(), rows, width}, job_.products, workers);
      }
    });
  }

  const Hessian& hessian() const { return hessian_; }
  const InheritedError* inherited(std::size_t matrix) const {
    return own_.contains(matrix) ? &own_.at(matrix) : shared_ ? &*shared_ : nullptr;
  }

 private:
  void add_product(MatrixView<float> sums, MatrixView<const float> rows, std::size_t index) {
    constexpr std::int64_t band = 256;
    const Matrix& matrix = job_.matrices[index];
    const auto [weights, is_new] = arranged_.try_emplace(index);
    if (is_new)
      weights->second =
          convert(matrix.channel_axis == 1 ? matrix.weights : transposed(matrix.weights, {1, 0}), ElemType::float32);
    for_each_task((rows.rows + band - 1) / band, job_.context.workers(), "summing", silent(), [&](std::size_t i) {
      const std::int64_t top = band * static_cast<std::int64_t>(i);
      const std::int64_t height = std::min(band, rows.rows - top);
      job_.products.add(sums.part(top, 0, height, sums.columns), 1, rows.part(top, 0, height, rows.columns),
                        view_of(weights->second));
    });
  }

  const FittingJob& job_;
  const ModelStage& stage_;
  std::int64_t depth_;
  Hessian hessian_;
  std::optional<InheritedError> shared_;
  std::map<std::size_t, InheritedError> own_;
  std::map<std::size_t, Tensor> arranged_;
};

/// Fits the stage's matrices that have blocks and no quantizer yet.
void fit_stage(const FittingJob& job, const ModelStage& stage, const Formats& formats, const Activations& exact,
               const Activations& rounded, FittedMatrices& fitted) {
  std::vector<ModelStage::Product> pending = stage.products;
  std::erase_if(pending, [&](const auto& own) {
    return fitted[own.matrix] || !has_blocks(formats[own.matrix].precision_or_float());
  });
  if (pending.empty()) return;
  const auto inherits = [&](std::size_t matrix) {
    return job.propagates(formats[matrix]) && formats[matrix].takes(Step::rounding, job.options.effort);
  };
  StageSums sums(job, stage);
  for (const ModelStage::Product& product : pending) {
    if (inherits(product.matrix)) sums.inherit(product);
  }
  sums.gather(exact, rounded);
  for (const auto& [matrix, residual] : pending)
    fitted[matrix] = fit_matrix(job, job.matrices[matrix], formats[matrix], &sums.hessian(),
                                inherits(matrix) ? sums.inherited(matrix) : nullptr)
                         .quantizer;
}

}  // namespace

Tensor rows_at(const Activations& activations, std::size_t first, std::size_t count, std::size_t position,
               std::int64_t depth) {
  std::vector<Tensor> parts;
  for (std::size_t i = first; i < first + count; ++i) {
    const Tensor tensor = single_precision(activations[i].at(position));
    parts.push_back(tensor.reshaped({tensor.size() / depth, depth}));
  }
  return concatenated(parts);
}

Hessian hessian_at(const FittingJob& job, const ModelStage& stage, const Activations& activations) {
  StageSums sums(job, stage);
  sums.gather(activations, activations);
  return sums.hessian();
}

void walk_float_model(const FittingJob& job, std::span<const Sequence> sequences, std::string_view title,
                      const std::function<void(const ModelStage&, const Activations&)>& visit) {
  ActivationCache cache(job.cache_budget());
  Activations exact(cache, job.model, sequences);
  const std::vector<ModelStage>& stages = job.model.stages();
  for (std::size_t done = 0; const ModelStage& stage : stages) {
    job.context.monitor().progress(title, done++, stages.size());
    if (!stage.products.empty()) visit(stage, exact);
    if (done < stages.size())
      exact.advance(stage, stage.open(exact[0], job.matrices, {}, job.context), job.context.workers());
  }
}

TiedHessians observe_tied_matrices(const FittingJob& job, std::span<const Sequence> sequences) {
  TiedHessians hessians;
  if (std::ranges::none_of(job.matrices, [](const Matrix& matrix) { return matrix.is_table() && matrix.is_product(); }))
    return hessians;
  walk_float_model(job, sequences, "observing layers", [&](const ModelStage& stage, const Activations& exact) {
    for (const ModelStage::Product& product : stage.products) {
      if (job.matrices[product.matrix].is_table()) hessians.try_emplace(product.matrix, hessian_at(job, stage, exact));
    }
  });
  return hessians;
}

FittedBlocks fit_matrix(const FittingJob& job, const Matrix& matrix, const Config& config, const Hessian* hessian,
                        const InheritedError* inherited) {
  BlockFitting fitting = job.fitting_for(config);
  fitting.inherited = inherited;
  auto fitted =
      hessian && (fitting.searches_scales || fitting.compensates)
          ? fit_blocks(matrix.weights, matrix.channel_axis, *hessian, fitting, job.products, job.context.workers())
          : std::nullopt;
  if (!fitted) return {block_quantizer(matrix.weights, matrix.channel_axis, fitting.format)};
  if (auto& codes = fitted->quantizer.codes; codes) codes = spilled_if_large(*codes);
  return *std::move(fitted);
}

FittedMatrices fit_matrices(const FittingJob& job, const Formats& formats, const TiedHessians& observed,
                            std::span<const Sequence> sequences) {
  FittedMatrices fitted(job.matrices.size());
  for (std::size_t i = 0; i < fitted.size(); ++i) {
    const auto tied = observed.find(i);
    if (job.matrices[i].is_table() && has_blocks(formats[i].precision_or_float()))
      fitted[i] =
          fit_matrix(job, job.matrices[i], formats[i], tied == observed.end() ? nullptr : &tied->second).quantizer;
  }
  const bool propagates = std::ranges::any_of(formats, [&](const Config& own) { return job.propagates(own); });
  ActivationCache cache(job.cache_budget());
  Activations exact(cache, job.model, sequences);
  Activations rounded(cache, job.model, propagates ? sequences : sequences.first(0));
  const std::vector<ModelStage>& stages = job.model.stages();
  for (std::size_t done = 0; const ModelStage& stage : stages) {
    job.context.monitor().progress("rounding", done++, stages.size());
    fit_stage(job, stage, formats, exact, propagates ? rounded : exact, fitted);
    if (done == stages.size()) break;
    exact.advance(stage, stage.open(exact[0], job.matrices, {}, job.context), job.context.workers());
    std::map<std::size_t, Quantizer> quantized;
    for (const auto& [id, matrix] : stage.readers) {
      if (const auto& own = fitted[matrix]) quantized.emplace(matrix, *own);
    }
    if (propagates)
      rounded.advance(stage, stage.open(rounded[0], job.matrices, quantized, job.context), job.context.workers());
  }
  trim_heap();
  return fitted;
}

}  // namespace bitwright
