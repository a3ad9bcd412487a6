/// The search is deterministic, so it resumes by replaying its stored measurements.
#pragma once

#include <map>
#include <set>
#include <string>

#include "bitwright/backend/backend.h"
#include "bitwright/core/files.h"
#include "bitwright/core/json.h"
#include "bitwright/graph/model.h"
#include "bitwright/plan/target.h"

namespace bitwright {

class Checkpoint {
 public:
  /// Each thing that the measurements depend on, such as the "model", has a hash or a name.
  using Fingerprints = std::map<std::string, std::string>;

  /// This one is kept in memory only.
  Checkpoint() = default;
  /// Reads the file if it is there, unless `clean_start`. Throws `Error` if it is damaged or stale. `metrics` count
  /// only once one of them has given a score.
  Checkpoint(Path file, Fingerprints fingerprints, std::string metrics, bool clean_start);

  /// What is stored from now on holds only within this scope.
  void enter(std::string scope) { scope_ = std::move(scope); }
  std::size_t size() const { return entries_.size(); }
  /// Returns how many of the measurements in the file have been asked for.
  std::size_t resumed() const { return resumed_; }
  /// Returns an empty path unless there is a file to resume from.
  Path saved_file() const { return entries_.empty() ? Path() : file_; }

  bool has(const std::string& key) const { return entries_.contains(scope_ + key); }

  /// Returns what was stored under the key. If nothing was, it calls `measure` and stores the result.
  template <class Measure>
  auto remember(const std::string& key, const Measure& measure, bool is_of_metric = false) {
    using T = decltype(measure());
    if (const auto known = entries_.find(scope_ + key); known != entries_.end()) {
      if (stored_before_.erase(known.key()) > 0) ++resumed_;
      try {
        return known->template get<T>();
      } catch (const nlohmann::json::exception&) {
        refuse_as_damaged();
      }
    }
    store(key, measure(), is_of_metric);
    return entries_.at(scope_ + key).template get<T>();
  }

 private:
  [[noreturn]] void refuse_as_damaged() const;
  /// The file is replaced whole.
  void store(const std::string& key, nlohmann::json value, bool is_of_metric);

  Path file_;
  Fingerprints fingerprints_;
  std::string metrics_;
  std::string scope_;
  std::set<std::string> stored_before_;
  std::size_t resumed_ = 0;
  nlohmann::json entries_ = nlohmann::json::object();
};

std::string digest(std::string_view text);

/// These two go into keys, so that another target, runtime or CPU measures again.
std::string target_key(Target target, const Model& model);

std::string machine_key(const Backend& backend);

}  // namespace bitwright
