/// What calibration learns. The same batches give the same statistics, in any order and however they are sharded.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bitwright/graph/model.h"
#include "bitwright/observe/histogram.h"
#include "bitwright/plan/portable.h"

namespace bitwright {

/// The finite values of a tensor, or of one of its channels.
struct Extent {
  /// Sums are whole multiples of this, so that adding them is exact.
  static constexpr double sum_unit = 0x1p-32;
  static constexpr float moving_average_rate = 0.01F;

  /// Empty until there is a value.
  std::optional<Range> range;
  /// Of each batch's extremes. It depends on their order, so it is kept only on request.
  std::optional<Range> moving_average;
  std::uint64_t count = 0;
  __int128_t sum = 0;

  void add(const Summary& summary, std::uint64_t elements, bool with_moving_average);
  void merge(const Extent& other);
  double mean() const;
  bool operator==(const Extent&) const = default;
};

struct TensorStatistics {
  Extent whole;
  std::uint64_t non_finite = 0;
  /// Along the channel axis of the layer that reads or writes it. Empty if there is none, or their number varies.
  std::vector<Extent> channels;
  std::optional<Histogram> histogram;

  /// Empty tensors add nothing.
  void add(const Tensor& tensor, std::optional<int> channel_axis, bool with_moving_average);
  void merge(const TensorStatistics& other);
  bool operator==(const TensorStatistics&) const = default;

 private:
  bool seen() const { return whole.count + non_finite > 0; }
};

struct Statistics {
  /// Of the model that was observed.
  std::string fingerprint;
  std::uint64_t batches = 0;
  std::uint64_t samples = 0;
  bool has_moving_average = false;
  /// By the value's qualified name.
  std::map<std::string, TensorStatistics> tensors;
  int rewrite_revision = newest_rewrite_revision;

  /// Throws `Error` for another model's statistics, or if either has moving averages.
  void merge(const Statistics& other);
  /// Throws `Error` unless they were collected on that model.
  void require_of(const Model& model) const;
  bool operator==(const Statistics&) const = default;
};

/// The contents of a statistics file; see docs/formats.md.
std::string serialize(const Statistics& statistics);
/// These throw `Error` for a damaged file, or a newer version's.
Statistics parse_statistics(std::string_view text);
Statistics load_statistics(const Path& path);

}  // namespace bitwright
