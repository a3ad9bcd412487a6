#include "bitwright/data/picture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

/// Weights are fixed-point numbers with Pillow's precision, so that every pixel is rounded as it is there.
constexpr int weight_bits = 22;

/// The source pixels that one resized pixel draws on, along one axis.
struct Window {
  int first;
  std::vector<std::int32_t> weights;
};

std::vector<Window> windows(int from, int to) {
  const double step = static_cast<double>(from) / to;
  const double reach = std::max(step, 1.0);
  std::vector<Window> all;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * step;
    Window& window = all.emplace_back(std::max(static_cast<int>(std::lround(centre - reach)), 0));
    std::vector<double> weights;
    for (int source = window.first; source < std::min<std::int64_t>(std::lround(centre + reach), from); ++source)
      weights.push_back(std::max(0.0, 1 - std::abs(source + 0.5 - centre) / reach));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights)
      window.weights.push_back(static_cast<std::int32_t>(std::lround(std::ldexp(weight / total, weight_bits))));
  }
  return all;
}

/// Resizes the rows and writes them as columns, so that doing it twice resizes both ways.
template <int Channels>
Picture resized_and_turned(const Picture& picture, int length) {
  Picture turned = Picture::blank(picture.height, length, Channels);
  const std::size_t row_length = static_cast<std::size_t>(picture.width) * Channels;
  std::uint8_t* next = turned.pixels.data();
  for (const Window& window : windows(picture.width, length)) {
    for (int y = 0; y < picture.height; ++y) {
      const std::uint8_t* pixel = &picture.pixels[y * row_length + static_cast<std::size_t>(window.first) * Channels];
      std::array<std::int32_t, Channels> sums{};
      sums.fill(1 << (weight_bits - 1));
      for (const std::int32_t weight : window.weights) {
        // Unrolled, the sums stay in registers and overlap.
#pragma GCC unroll 3
        for (std::int32_t& sum : sums) sum += weight * *pixel++;
      }
#pragma GCC unroll 3
      for (const std::int32_t sum : sums) *next++ = static_cast<std::uint8_t>(std::min(sum >> weight_bits, 255));
    }
  }
  return turned;
}

}  // namespace

void require_picture_size(std::int64_t width, std::int64_t height) {
  if (std::max(width, height) > longest_picture_side || std::min(width, height) < 1) {
    fail("an image of {}x{} is empty or beyond the limit of {} pixels a side; resize it", width, height,
         longest_picture_side);
  }
}

Picture Picture::blank(std::int64_t width, std::int64_t height, int channels) {
  require_picture_size(width, height);
  return {static_cast<int>(width), static_cast<int>(height), channels,
          std::vector<std::uint8_t>(width * height * channels)};
}

Picture resized(const Picture& picture, int width, int height) {
  if (width == picture.width && height == picture.height) return picture;
  const auto turn = picture.channels == 1 ? resized_and_turned<1> : resized_and_turned<3>;
  return turn(turn(picture, width), height);
}

}  // namespace bitwright
