/// How images become a model's input: resized, cropped, then (pixel − mean) / std.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bitwright/core/files.h"

namespace bitwright {

/// With no height, it is the shorter side of a resized image, or the side of a square crop.
struct ImageSize {
  int width = 0;
  std::optional<int> height;
  bool operator==(const ImageSize&) const = default;
};

enum class ChannelOrder : std::uint8_t { rgb, bgr };
enum class ImageLayout : std::uint8_t { nchw, nhwc };

struct ImageOptions {
  /// If neither is given, images are stretched to the model's size, where it has one.
  std::optional<ImageSize> resize;
  /// Around the centre.
  std::optional<ImageSize> crop;
  /// One number, or one per channel in the model's order. A float input needs one of these three.
  std::vector<float> mean;
  std::vector<float> std;
  /// The value of a white pixel before the mean is taken off: 1 unless given.
  std::optional<float> pixel_range;
  ChannelOrder channel_order = ChannelOrder::rgb;
  /// Needed only where the input's shape does not show it.
  std::optional<ImageLayout> layout;
  /// A table of file names and classes. It serves recordings too.
  Path labels;

  bool operator==(const ImageOptions&) const = default;
};

}  // namespace bitwright
