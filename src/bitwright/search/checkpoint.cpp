#include "bitwright/search/checkpoint.h"

#include <fmt/ranges.h>

#include "bitwright/core/stored_json.h"
#include "bitwright/graph/fingerprint.h"

namespace bitwright {
namespace {

constexpr StoredFormat checkpoint_format{"checkpoint", 2, "'bitwright tune --clean-start'"};
constexpr const char* metrics_key = "metric";

}  // namespace

Checkpoint::Checkpoint(Path file, Fingerprints fingerprints, std::string metrics, bool clean_start)
    : file_(std::move(file)), fingerprints_(std::move(fingerprints)), metrics_(std::move(metrics)) {
  check_outputs({file_});
  if (std::error_code ignored; clean_start || !std::filesystem::exists(file_, ignored)) return;
  const Bytes text = map_file(file_);
  within(fmt::format("'{}'", file_.string()), [&] {
    const auto stored = checkpoint_format.parse<nlohmann::json>(text.view, [&](const nlohmann::json& json) {
      entries_ = json.at("measurements");
      if (!entries_.is_object() || json.at("checksum") != digest(entries_.dump())) fail("its checksum is wrong");
      return json.at("fingerprints").get<Fingerprints>();
    });
    for (const auto& entry : entries_.items()) stored_before_.insert(entry.key());
    if (stored.contains(metrics_key)) fingerprints_[metrics_key] = digest(metrics_);
    std::vector<std::string> changed;
    for (const auto& [part, fingerprint] : fingerprints_) {
      if (!stored.contains(part) || stored.at(part) != fingerprint) changed.push_back(part);
    }
    if (!changed.empty())
      fail(
          "this checkpoint is stale, as it was made with another {}; give --clean-start to discard it, or name another "
          "with --checkpoint",
          fmt::join(changed, " and another "));
  });
}

void Checkpoint::refuse_as_damaged() const {
  fail("'{}' is damaged; give --clean-start to discard it", file_.string());
}

void Checkpoint::store(const std::string& key, nlohmann::json value, bool is_of_metric) {
  entries_[scope_ + key] = std::move(value);
  if (file_.empty()) return;
  if (is_of_metric) fingerprints_[metrics_key] = digest(metrics_);
  auto json = checkpoint_format.header();
  json["fingerprints"] = fingerprints_;
  json["checksum"] = digest(entries_.dump());
  json["measurements"] = entries_;
  StagedFiles files;
  files.add(file_, {json.dump(), "\n"});
  files.commit(false);
}

std::string digest(std::string_view text) { return fmt::format("{:016x}", hash_of(text)); }

std::string target_key(Target target, const Model& model) {
  // Stored checkpoints predate this operator of the built-in targets, and still hold for models without it.
  if (std::ranges::count(model.origins, "Attention", &Origin::op) == 0) target.operators.erase("Attention");
  // They also predate these precisions. The candidates that a search really uses have a fingerprint of their own.
  const auto is_newer = [](Precision own) {
    return own == Precision::w8_blocks || own == Precision::w2 || is_float8(own);
  };
  std::erase_if(target.precisions, is_newer);
  for (auto& [op, support] : target.operators) std::erase_if(support.precisions, is_newer);
  return digest(serialize(target));
}

std::string machine_key(const Backend& backend) {
  const Machine machine = backend.machine();
  return " on " + digest(machine.runtime + machine.provider + machine.cpu + machine.settings);
}

}  // namespace bitwright
