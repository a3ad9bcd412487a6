#include "bitwright/data/labels.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <string>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"

namespace bitwright {
namespace {

std::map<std::string, std::int64_t> parse_labels(std::string text) {
  static const RE2 labelled(R"re(\s*"?(.+?)"?\s*[,;\s]\s*"?(\d+(?:\.\d+)?(?:[eE]\+?\d+)?)"?[,;\s]*)re");
  static const RE2 blank(R"([,;\s]*)");
  if (text.find('\0') != std::string::npos) fail("this is not UTF-8 text; save it as UTF-8");
  RE2::Replace(&text, R"(^\x{FEFF})", "");
  RE2::GlobalReplace(&text, "\r\n?", "\n");
  std::map<std::string, std::int64_t> labels;
  int number = 0;
  bool may_be_heading = true;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    if (RE2::FullMatch(line, blank)) continue;
    std::string name;
    double label = 0;
    const bool heading = std::exchange(may_be_heading, false);
    if (!RE2::FullMatch(line, labelled, &name, &label)) {
      if (heading) continue;
      fail("line {} is not UTF-8 text of the form 'file name,class index'; correct it", number);
    }
    if (label != std::floor(label) || label > std::numeric_limits<std::int32_t>::max()) {
      fail("line {}: {} is not a class index; give a whole number, counting from 0", number, label);
    }
    const auto index = static_cast<std::int64_t>(label);
    std::ranges::replace(name, '\\', '/');
    if (labels.emplace(Path(name).lexically_normal().string(), index).first->second != index) {
      fail("line {} gives '{}' a second class; remove one", number, name);
    }
  }
  return labels;
}

}  // namespace

std::vector<std::int64_t> load_labels(const Path& path, const std::vector<Path>& images, const Path& root) {
  const Bytes file = map_file(path);
  return within(fmt::format("'{}'", path.string()), [&] {
    const auto by_name = parse_labels(std::string(file.view));
    std::vector<std::int64_t> labels;
    for (const Path& image : images) {
      const std::string relative = image.lexically_relative(root).string();
      const auto found = by_name.find(by_name.contains(relative) ? relative : image.filename().string());
      if (found == by_name.end())
        fail("there is no class for '{}'; add the line '{},CLASS_INDEX'{}", relative, relative,
             RE2::PartialMatch(relative, "[[:^ascii:]]")
                 ? ". If it seems to be there, its accents are stored in another way; copy the name from this message"
                 : "");
      labels.push_back(found->second);
    }
    return labels;
  });
}

}  // namespace bitwright
