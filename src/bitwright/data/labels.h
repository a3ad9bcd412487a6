/// The file that gives images their classes.
#pragma once

#include <cstdint>
#include <vector>

#include "bitwright/core/files.h"

namespace bitwright {

/// The class of each image, from lines of "name,class". A name is the image's path under `root`, or its file name.
/// Throws `Error` for a line that cannot be read, and for an image with no class or with two.
std::vector<std::int64_t> load_labels(const Path& path, const std::vector<Path>& images, const Path& root);

}  // namespace bitwright
