/// Timings that are measured once on a machine and then kept, so that what they decide comes out the same each time.
#pragma once

#include "bitwright/core/files.h"
#include "bitwright/core/json.h"
#include "bitwright/core/monitor.h"

namespace bitwright {

class KeptTimes {
 public:
  /// `scope` has all that the timings depend on but their keys, such as the model and the machine.
  KeptTimes(std::string scope, Monitor& monitor);

  /// Returns what is kept under the key, or else measures and keeps it. With no `kept`, it only measures.
  template <class Measure>
  static auto recall(KeptTimes* kept, const std::string& key, const Measure& measure) {
    if (!kept) return measure();
    const auto measure_json = [&] { return nlohmann::json(measure()); };
    return kept->remember(key, measure_json).template get<decltype(measure())>();
  }

 private:
  nlohmann::json remember(const std::string& key, const std::function<nlohmann::json()>& measure);

  Path folder_;
  std::string scope_;
  Monitor& monitor_;
  bool has_failed_ = false;
};

}  // namespace bitwright
