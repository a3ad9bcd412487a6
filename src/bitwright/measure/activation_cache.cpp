#include "bitwright/measure/activation_cache.h"

#include <algorithm>

namespace bitwright {

void ActivationCache::keep(const Key& key, std::vector<Tensor> tensors) {
  const std::scoped_lock lock(mutex_);
  if (entries_.contains(key)) return;
  const std::uint64_t bytes = bytes_in(tensors);
  if (bytes_ + spilled_bytes_ + bytes > memory_budget_ + disk_budget_) return;
  if (bytes_ + bytes <= memory_budget_ || !std::ranges::all_of(tensors, is_numeric, &Tensor::type)) {
    bytes_ += bytes;
    entries_.emplace(key, std::move(tensors));
    return;
  }
  if (!folder_) folder_.emplace();
  spilled_bytes_ += bytes;
  entries_.emplace(key, SpilledTensors(tensors, folder_->path() / std::to_string(files_++)));
}

void ActivationCache::forget(const Key& key) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.extract(key);
  if (entry.empty()) return;
  if (const auto* spilled = std::get_if<SpilledTensors>(&entry.mapped())) {
    spilled_bytes_ -= spilled->remove();
  } else {
    bytes_ -= bytes_in(std::get<std::vector<Tensor>>(entry.mapped()));
  }
}

std::optional<std::vector<Tensor>> ActivationCache::find(const Key& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  const auto* spilled = std::get_if<SpilledTensors>(&found->second);
  return spilled ? spilled->map() : std::get<std::vector<Tensor>>(found->second);
}

std::uint64_t bytes_in(std::span<const Tensor> tensors) {
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.bytes().size();
  return bytes;
}

}  // namespace bitwright
