#include "bitwright/refine/hessian.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/kernels.h"

namespace bitwright {
namespace {

constexpr std::int64_t parts_of(std::int64_t size, std::int64_t part) { return (size + part - 1) / part; }

/// Makes the upper triangle U, with UᵀU the matrix that it held. No pivot falls below its floor.
void factorize(MatrixView<float> matrix, const std::vector<float>& floors, const Products& products) {
  constexpr std::int64_t panel = 64;
  const std::int64_t size = matrix.rows;
  for (std::int64_t first = 0; first < size; first += panel) {
    const std::int64_t band = std::min(panel, size - first);
    products.add_transposed(matrix.part(first, first, band, size - first), -1,
                            matrix.view().part(0, first, first, band),
                            matrix.view().part(0, first, first, size - first));
    for (std::int64_t i = first; i < first + band; ++i) {
      const std::span<float> row = matrix.row(i).subspan(i);
      for (std::int64_t earlier = first; earlier < i; ++earlier)
        add_scaled(row, -matrix(earlier, i), &matrix(earlier, i));
      row[0] = std::max(row[0], floors[i]);
      const float root = std::sqrt(row[0]);
      for (float& value : row) value /= root;
    }
  }
}

/// Returns what is added to the Hessian's diagonal. With fewer rows their correlations are believed less, and the
/// result is nearer to plain rounding.
std::vector<float> damping_for(const std::vector<float>& energies, std::int64_t rows) {
  std::vector<float> rising = energies;
  std::ranges::sort(rising);
  const float scarcity = static_cast<float>(rising.size()) / static_cast<float>(rows);
  const float share = 0.003F + 0.05F * scarcity * scarcity;
  const float least = std::max(0.01F * rising[rising.size() / 2] + 1e-7F * rising.back(), 1e-30F);
  return transformed(energies, [&](float energy) { return share * energy + least; });
}

void add_outer_products(MatrixView<float> sums, MatrixView<const float> rows) {
  for (std::int64_t i = 0; i < sums.rows; ++i) {
    for (std::int64_t j = i; j < sums.rows; ++j) {
      float sum = 0;
      for (std::int64_t row = 0; row < rows.rows; ++row) sum += rows(row, i) * rows(row, j);
      sums(i, j) += sum;
    }
  }
}

/// Multiplies the rows by U⁻ᵀ.
void whiten(MatrixView<float> rows, MatrixView<const float> couplings, const Products& products) {
  constexpr std::int64_t panel = 64;
  for (std::int64_t first = 0; first < rows.rows; first += panel) {
    const std::int64_t band = std::min(panel, rows.rows - first);
    products.add_transposed(rows.part(first, 0, band, rows.columns), -1, couplings.part(0, first, first, band),
                            rows.view().part(0, 0, first, rows.columns));
    for (std::int64_t i = first; i < first + band; ++i) {
      for (std::int64_t j = first; j < i; ++j) add_scaled(rows.row(i), -couplings(j, i), rows.row(j).data());
    }
  }
}

}  // namespace

std::vector<float> repairs_for(std::array<std::vector<float>, 2> halves, MatrixView<const float> couplings,
                               std::span<const float> innovations, float share, const Products& products) {
  const std::int64_t width = std::ssize(halves[0]) / couplings.rows;
  const MatrixView<float> owed{halves[0].data(), couplings.rows, width};
  const MatrixView<float> other{halves[1].data(), couplings.rows, width};
  whiten(owed, couplings, products);
  whiten(other, couplings, products);
  // A least-squares repair would also fit the samples' chance, so each row keeps only the share that both halves show.
  for (std::int64_t row = 0; row < owed.rows; ++row) {
    const ErrorSums sums = sum_errors(owed.row(row), other.row(row));
    const double common = 4 * sums.product / (sums.signal + sums.other + 2 * sums.product);
    const float factor = static_cast<float>(common) * share / innovations[row];
    for (std::int64_t i = 0; i < width; ++i) owed(row, i) = factor > 0 ? factor * (owed(row, i) + other(row, i)) : 0;
  }
  return std::move(halves[0]);
}

std::optional<FactoredHessian> factorize_hessian(MatrixView<const float> sums, std::int64_t rows, std::int64_t run,
                                                 const Products& products) {
  const std::int64_t size = sums.rows;
  const auto count = static_cast<float>(rows);
  std::vector<float> run_energies(parts_of(size, run));
  for (std::int64_t i = 0; i < size; ++i) run_energies[i / run] += sums(i, i) / count;
  if (summarize(run_energies).non_finite > 0) return std::nullopt;
  FactoredHessian factored{Ints(size), std::vector<float>(size * size)};
  Ints& order = factored.order;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::int64_t i) { return std::tuple{run_energies[i / run], i / run, sums(i, i)}; });
  const auto damping = damping_for(transformed(order, [&](std::int64_t i) { return sums(i, i) / count; }), rows);
  const MatrixView<float> factor{factored.couplings.data(), size, size};
  for (std::int64_t i = 0; i < size; ++i) {
    for (std::int64_t j = i; j < size; ++j)
      factor(i, j) = sums(std::min(order[i], order[j]), std::max(order[i], order[j])) / count;
    factor(i, i) += damping[i];
  }
  factorize(factor, damping, products);
  for (std::int64_t i = 0; i < size; ++i) {
    const float root = factor(i, i);
    factored.innovations.push_back(root * root);
    std::ranges::fill(factor.row(i).first(i), 0);
    for (float& value : factor.row(i).subspan(i)) value /= root;
  }
  if (summarize(factored.couplings).non_finite > 0) return std::nullopt;
  return factored;
}

HessianAccumulator::HessianAccumulator(const LayerMatrix& matrix, std::int64_t largest_block)
    : depth_(matrix.depth), length_(matrix.groups * depth_), block_(parts_of(depth_, parts_of(depth_, largest_block))) {
  for (std::int64_t group = 0; group < matrix.groups; ++group) {
    for (std::int64_t row = 0; row < depth_; row += block_)
      blocks_.push_back({group * depth_ + row, std::min(block_, depth_ - row)});
  }
}

void HessianAccumulator::add(std::span<const float> rows, const Products& products) {
  pending_.insert(pending_.end(), rows.begin(), rows.end());
  const std::int64_t whole = std::ssize(pending_) / length_ / chunk() * chunk();
  if (whole == 0) return;
  for (std::int64_t first = 0; first < whole; first += chunk()) multiply_pending(first, chunk(), products);
  pending_ = {pending_.begin() + whole * length_, pending_.end()};
}

void HessianAccumulator::multiply_pending(std::int64_t first, std::int64_t count, const Products& products) {
  constexpr std::int64_t panel = 192;
  const MatrixView<const float> rows{pending_.data() + first * length_, count, length_};
  totals_.resize(length_);
  for (std::int64_t i = 0; i < count; ++i) add_scaled(totals_, 1, rows.row(i).data());
  for (Sums& block : blocks_) {
    block.products.resize(block.size * block.size);
    const MatrixView<float> sums{block.products.data(), block.size, block.size};
    if (block_ < least_multiplied_block) {
      add_outer_products(sums, rows.part(0, block.start, count, block.size));
      continue;
    }
    for (std::int64_t top = 0; top < block.size; top += panel) {
      const std::int64_t band = std::min(panel, block.size - top);
      products.add_transposed(sums.part(top, top, band, block.size - top), 1,
                              rows.part(0, block.start + top, count, band),
                              rows.part(0, block.start + top, count, block.size - top));
    }
  }
  count_ += count;
}

std::optional<InputStatistics> HessianAccumulator::finish(const Products& products) && {
  multiply_pending(0, std::ssize(pending_) / length_, products);
  pending_ = {};
  const auto count = static_cast<float>(count_);
  InputStatistics statistics{.innovations = std::vector<float>(length_)};
  for (const float total : totals_) statistics.means.push_back(total / count);
  for (const Sums& block : blocks_) {
    for (std::int64_t i = 0; i < block.size; ++i)
      statistics.energies.push_back(block.products[i * (block.size + 1)] / count);
  }
  if (const Summary all = summarize(statistics.energies); all.non_finite > 0 || all.max <= 0) return std::nullopt;
  for (Sums& block : blocks_) {
    const std::int64_t size = block.size;
    auto factored = factorize_hessian({block.products.data(), size, size}, count_, 1, products);
    block.products = std::vector<float>();
    if (!factored) return std::nullopt;
    for (std::int64_t i = 0; i < size; ++i) {
      statistics.innovations[block.start + factored->order[i]] = factored->innovations[i];
      factored->order[i] += block.start % depth_;
    }
    statistics.blocks.push_back(
        {block.start / depth_, std::move(factored->order), {{size, size}, std::move(factored->couplings)}});
  }
  return statistics;
}

}  // namespace bitwright
