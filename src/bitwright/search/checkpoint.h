/// What a search has measured. Given the same measurements it takes the same turns, so these are all that it needs to
/// resume.
#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <optional>
#include <string>

#include "bitwright/core/files.h"

namespace bitwright {

class Checkpoint {
 public:
  /// A hash or a name for each thing that the measurements depend on: "model", "set of samples".
  using Fingerprints = std::map<std::string, std::string>;

  /// In memory only.
  Checkpoint() = default;
  /// Reads the file if it is there, unless `clean_start`. Throws `Error` if it is damaged or stale. `metrics` count
  /// only once one of them has given a score.
  Checkpoint(Path file, Fingerprints fingerprints, std::string metrics, bool clean_start);

  /// What is stored from now on holds only within this scope.
  void enter(std::string scope) { scope_ = std::move(scope); }
  std::size_t size() const { return entries_.size(); }
  /// Empty unless there is a file to resume from.
  Path saved_file() const { return entries_.empty() ? Path() : file_; }

  template <class T>
  std::optional<T> find(const std::string& key) const {
    return entries_.contains(scope_ + key) ? std::optional(entries_.at(scope_ + key).template get<T>()) : std::nullopt;
  }

  /// The file is replaced whole.
  void store(const std::string& key, nlohmann::json value, bool is_of_metric = false);

  /// What was stored under the key; or else what `measure` gives, which is stored.
  template <class Measure>
  auto remember(const std::string& key, const Measure& measure, bool is_of_metric = false) {
    using T = decltype(measure());
    if (auto known = find<T>(key)) return *std::move(known);
    T value = measure();
    store(key, value, is_of_metric);
    return value;
  }

 private:
  Path file_;
  Fingerprints fingerprints_;
  std::string metrics_;
  std::string scope_;
  nlohmann::json entries_ = nlohmann::json::object();
};

/// Short, for a key or a fingerprint.
std::string digest(std::string_view text);

}  // namespace bitwright
