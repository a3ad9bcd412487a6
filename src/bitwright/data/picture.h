/// Decoding and resizing pictures.
#pragma once

#include <cstdint>
#include <vector>

#include "bitwright/core/files.h"

namespace bitwright {

/// Neither side of a picture, read or resized, may be longer.
constexpr int longest_picture_side = 16384;

/// Rows of interleaved 8-bit channels: grey, or red, green and blue.
struct Picture {
  int width = 0;
  int height = 0;
  int channels = 0;
  std::vector<std::uint8_t> pixels;

  std::uint8_t at(std::size_t x, std::size_t y, std::size_t channel) const {
    return pixels[(y * width + x) * channels + channel];
  }
};

/// A PNG or JPEG, whatever its file is called. Transparency is dropped. Throws `Error` for a damaged file.
Picture load_picture(const Path& path, int channels);

/// Bilinear, and averaging when it shrinks, as Pillow and torchvision do.
Picture resized(const Picture& picture, int width, int height);

}  // namespace bitwright
