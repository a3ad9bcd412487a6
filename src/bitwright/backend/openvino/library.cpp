#include "bitwright/backend/openvino/library.h"

#include <cstring>
#include <mutex>

#include "bitwright/core/platform.h"
#include "bitwright/core/text.h"

namespace bitwright::openvino {

std::optional<PackagedLibrary> Library::find(const std::vector<Path>& packages) {
  return find_packaged_library(packages, "openvino/libs", "libopenvino_c.so");
}

const Library& Library::load(const PackagedLibrary& found) {
  static std::mutex mutex;
  // It is never destroyed, as OpenVINO's own statics may be gone by then.
  static auto& loaded = *new std::map<Path, Library>;
  const std::scoped_lock lock(mutex);
  if (loaded.contains(found.file)) return loaded.at(found.file);
  // Earlier releases number the element types otherwise.
  if (!found.version.empty() && counts_before(found.version, "2025.1"))
    fail("this is OpenVINO {}; install 2025.1 or later, with 'pip install -U openvino'", found.version);
  Library library;
  library.version_ = found.version;
  library.handle_ = dlopen(found.file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library.handle_) fail("cannot load OpenVINO: {}; run 'pip install --force-reinstall openvino'", dlerror());
  library.call("ov_core_create", &library.core_);
  return loaded[found.file] = library;
}

void Library::check(int status) const {
  constexpr std::size_t most_shown = 400;
  if (status == 0) return;
  const char* text = function<const char*()>("ov_get_last_err_msg")();
  std::string message;
  // The other lines tell only which of its source files passed the error on.
  for (const std::string& line : split(text ? text : "", '\n')) {
    if (!line.empty() && !line.starts_with("Exception from")) message += (message.empty() ? "" : " ") + line;
  }
  function<void(const char*)>("ov_free")(text);
  throw Error(message.empty() ? fmt::format("status {}", status) : message.substr(0, most_shown));
}

}  // namespace bitwright::openvino
