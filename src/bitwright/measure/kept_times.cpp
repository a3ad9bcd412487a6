#include "bitwright/measure/kept_times.h"

#include <algorithm>
#include <fstream>

#include "bitwright/core/build_info.h"
#include "bitwright/core/error.h"
#include "bitwright/graph/fingerprint.h"

namespace bitwright {
namespace {

Path timings_folder() {
  const char* cache = secure_getenv("XDG_CACHE_HOME");
  const char* home = secure_getenv("HOME");
  if (cache && *cache == '/') return Path(cache) / "bitwright" / "timings";
  return home && *home == '/' ? Path(home) / ".cache" / "bitwright" / "timings" : Path();
}

/// A file that is damaged counts as missing.
std::optional<nlohmann::json> read_timing(const Path& file) {
  const auto stored = nlohmann::json::parse(std::ifstream(file), nullptr, false);
  if (!stored.is_array() || stored.size() != 2 || stored[0] != hash_of(stored[1].dump())) return std::nullopt;
  return std::make_optional(stored[1]);
}

void forget_oldest(const Path& folder) {
  constexpr std::size_t most_files = 4096;
  std::multimap<std::int64_t, Path> by_age;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    by_age.emplace(FileStamp::of(entry).modified_ns, entry);
  while (by_age.size() > most_files) std::filesystem::remove(by_age.extract(by_age.begin()).mapped());
}

}  // namespace

KeptTimes::KeptTimes(std::string scope, Monitor& monitor)
    : folder_(timings_folder()), scope_(std::move(scope)), monitor_(monitor) {}

nlohmann::json KeptTimes::remember(const std::string& key, const std::function<nlohmann::json()>& measure) {
  const Path file = folder_ / fmt::format("{:016x}.json", hash_of(key, hash_of(scope_, hash_of(version()))));
  if (auto kept = read_timing(file)) return *std::move(kept);
  nlohmann::json measured = measure();
  // Another job may have been quicker, and both must go by the same figure.
  if (auto kept = read_timing(file)) return *std::move(kept);
  try {
    if (folder_.empty()) fail("HOME is not set");
    std::filesystem::create_directories(folder_);
    StagedFiles files;
    files.add(file, {nlohmann::json::array({hash_of(measured.dump()), measured}).dump()});
    files.commit(false);
    forget_oldest(folder_);
  } catch (const std::runtime_error& error) {
    if (!std::exchange(has_failed_, true))
      monitor_.note(
          fmt::format("timings cannot be kept ({}), so another run may choose differently; set XDG_CACHE_HOME to a "
                      "folder that can be written",
                      error.what()));
  }
  return measured;
}

}  // namespace bitwright
