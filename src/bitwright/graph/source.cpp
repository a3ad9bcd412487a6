#include "bitwright/graph/source.h"

#include <algorithm>

#include "bitwright/core/error.h"

namespace bitwright {

void Source::add_file(const Path& path, std::uint64_t size) {
  files.push_back(std::filesystem::absolute(path));
  stamps.push_back(FileStamp::of(path));
  bytes += size;
}

bool Source::is_on_disk() const {
  return bytes > 0 && !is_tflite() && !files.empty() && std::ranges::equal(files, stamps, {}, FileStamp::of);
}

void Source::require_intact() const {
  for (std::size_t i = 1; i < files.size(); ++i) {
    // A file that was deleted or replaced lives on behind its mapping.
    const FileStamp now = FileStamp::of(files[i]);
    if (now.inode == stamps[i].inode && now != stamps[i])
      fail("the weights in '{}' have changed since {} was loaded; load it again", files[i].string(), name);
  }
}

}  // namespace bitwright
