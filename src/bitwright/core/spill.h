/// Moving large tensors out of memory.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "bitwright/core/files.h"
#include "bitwright/core/tensor.h"

namespace bitwright {

/// Weights or sums that take less than this in all stay in memory.
constexpr std::uint64_t least_spilled_bytes = std::uint64_t{256} << 20;

/// Numeric tensors in a file.
class SpilledTensors {
 public:
  /// Throws `Error` if there is no room. The file must be in a `TemporaryFolder`.
  SpilledTensors(std::span<const Tensor> tensors, Path file);
  /// Returns tensors that point into the mapped file, whose pages the system can take back.
  std::vector<Tensor> map() const;
  /// Removes the file, and returns the bytes of its tensors. Those that are mapped stay valid.
  std::uint64_t remove() const;

 private:
  Path file_;
  std::vector<std::pair<ElemType, Shape>> types_;
};

/// Replaces the tensors by such mapped ones.
void spill(std::span<Tensor* const> tensors);
/// Returns a mapped copy of a tensor that is worth a file of its own, and else the tensor.
Tensor spilled_if_large(Tensor tensor);

}  // namespace bitwright
