/// Keeping what the float model computed on each batch, so that no trial computes it again.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <variant>

#include "bitwright/core/spill.h"

namespace bitwright {

/// Tensors stay in memory up to a budget, and later ones go to disk. Calls may overlap.
class ActivationCache {
 public:
  /// The key is whatever the batch belongs to, such as its dataset, and its index there.
  using Key = std::pair<const void*, std::size_t>;

  static constexpr std::uint64_t usual_budget = std::uint64_t{256} << 20;

  /// Tensors beyond both budgets are not kept.
  explicit ActivationCache(std::uint64_t memory_budget = usual_budget, std::uint64_t disk_budget = UINT64_MAX / 2)
      : memory_budget_(memory_budget), disk_budget_(disk_budget) {}

  void keep(const Key& key, std::vector<Tensor> tensors);
  std::optional<std::vector<Tensor>> find(const Key& key) const;
  /// Frees the room that the entry takes.
  void forget(const Key& key);

 private:
  std::uint64_t memory_budget_;
  std::uint64_t disk_budget_;
  mutable std::mutex mutex_;
  std::uint64_t bytes_ = 0;
  std::uint64_t spilled_bytes_ = 0;
  std::size_t files_ = 0;
  std::optional<TemporaryFolder> folder_;
  std::map<Key, std::variant<std::vector<Tensor>, SpilledTensors>> entries_;
};

std::uint64_t bytes_in(std::span<const Tensor> tensors);

}  // namespace bitwright
