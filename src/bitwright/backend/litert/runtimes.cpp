#include "bitwright/backend/litert/runtimes.h"

#include <fmt/ranges.h>

#include "bitwright/core/embedded.h"
#include "bitwright/core/json.h"
#include "bitwright/core/process.h"
#include "bitwright/core/text.h"

namespace bitwright::litert {

Runtimes::Runtimes(const RuntimeOptions& options) : words_{find_python(options.python), folder_.path() / "litert.py"} {
  StagedFiles files;
  files.add(words_[1], {runner_files().at("litert.py")});
  files.commit(false);
  const Path answer = folder_.path() / "versions";
  if (run_program({words_[0], words_[1], "--versions", answer}, "/dev/null"))
    versions_ = nlohmann::json::parse(map_file(answer).view);
}

std::optional<std::string> Runtimes::version(const std::string& name) const {
  return versions_.contains(name) ? std::optional(versions_.at(name)) : std::nullopt;
}

std::string Runtimes::command(const std::vector<std::string>& options) const {
  const auto quoted = [](const std::string& word) {
    return fmt::format("'{}'", fmt::join(split(word, '\''), R"('\'')"));
  };
  return fmt::format("{} {}", fmt::join(transformed(words_, quoted), " "),
                     fmt::join(transformed(options, quoted), " "));
}

}  // namespace bitwright::litert
