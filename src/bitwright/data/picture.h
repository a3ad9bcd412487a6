/// Decoding and resizing pictures.
#pragma once

#include <cstdint>
#include <string>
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

  /// Throws `Error` as `require_picture_size` does.
  static Picture blank(std::int64_t width, std::int64_t height, int channels);

  std::uint8_t at(std::size_t x, std::size_t y, std::size_t channel) const {
    return pixels[(y * width + x) * channels + channel];
  }
};

/// Throws `Error` for a picture that is empty or too large.
void require_picture_size(std::int64_t width, std::int64_t height);

/// A JPEG, PNG, WebP, BMP or TIFF, whatever its file is called, turned upright. Transparency is dropped. Throws `Error`
/// for a damaged file.
Picture load_picture(const Path& path, int channels);

/// Returns the bytes of a PNG file.
std::string png_of(const Picture& picture);

/// Bilinear, and averaging when it shrinks, as Pillow and torchvision do.
Picture resized(const Picture& picture, int width, int height);

}  // namespace bitwright
