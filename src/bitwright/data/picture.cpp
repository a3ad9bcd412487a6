#include "bitwright/data/picture.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

constexpr int rgba = 4;

Picture blank(std::int64_t width, std::int64_t height, int channels) {
  if (std::max(width, height) > longest_picture_side || std::min(width, height) < 1) {
    fail("an image of {}x{} is empty or beyond the limit of {} pixels a side; resize it", width, height,
         longest_picture_side);
  }
  return {static_cast<int>(width), static_cast<int>(height), channels,
          std::vector<std::uint8_t>(width * height * channels)};
}

Picture decode_png(std::string_view bytes) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_image*)> guard(&image, &png_image_free);
  const auto check = [&](int succeeded) {
    if (succeeded == 0) fail("the PNG is damaged ({}); replace or remove it", std::string_view(image.message));
  };
  check(png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()));
  image.format = PNG_FORMAT_RGBA;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Picture picture = blank(image.width, image.height, rgba);
  check(png_image_finish_read(&image, nullptr, picture.pixels.data(), 0, nullptr));
  return picture;
}

Picture decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, void (*)(void*)> decoder(tj3Init(TJINIT_DECOMPRESS), &tj3Destroy);
  const auto check = [&](int status) {
    if (status != 0)
      fail("this is no PNG, and no readable JPEG ({}); replace or remove it", tj3GetErrorStr(decoder.get()));
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  Picture picture = blank(tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT), rgba);
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool inks = space == TJCS_CMYK || space == TJCS_YCCK;
  check(tj3Decompress8(decoder.get(), data, bytes.size(), picture.pixels.data(), 0, inks ? TJPF_CMYK : TJPF_RGBA));
  // JPEG stores inks inverted, so a colour is its ink times the black.
  for (std::size_t i = 0; inks && i < picture.pixels.size(); ++i) {
    if (i % rgba != 3) picture.pixels[i] = (picture.pixels[i] * picture.pixels[i | 3U] + 127) / 255;
  }
  return picture;
}

/// The source pixels that one resized pixel draws on, along one axis.
struct Window {
  int first;
  std::vector<float> weights;
};

std::vector<Window> windows(int from, int to) {
  const double step = static_cast<double>(from) / to;
  const double reach = std::max(step, 1.0);
  std::vector<Window> all;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * step;
    Window& window = all.emplace_back(std::max(static_cast<int>(std::lround(centre - reach)), 0));
    for (int source = window.first; source < std::min<std::int64_t>(std::lround(centre + reach), from); ++source) {
      window.weights.push_back(static_cast<float>(std::max(0.0, 1 - std::abs(source + 0.5 - centre) / reach)));
    }
    const float total = std::reduce(window.weights.begin(), window.weights.end());
    for (float& weight : window.weights) weight /= total;
  }
  return all;
}

/// Resizes the rows and writes them as columns, so that doing it twice resizes both ways.
template <int Channels>
Picture resized_and_turned(const Picture& picture, int length) {
  Picture turned = blank(picture.height, length, Channels);
  const std::size_t row_length = static_cast<std::size_t>(picture.width) * Channels;
  std::uint8_t* next = turned.pixels.data();
  for (const Window& window : windows(picture.width, length)) {
    for (int y = 0; y < picture.height; ++y) {
      const std::uint8_t* pixel = &picture.pixels[y * row_length + static_cast<std::size_t>(window.first) * Channels];
      std::array<float, Channels> sums{};
      sums.fill(0.5F);
      for (const float weight : window.weights) {
        // So that the sums stay in registers, and overlap.
#pragma GCC unroll 3
        for (float& sum : sums) sum += weight * static_cast<float>(*pixel++);
      }
#pragma GCC unroll 3
      for (const float sum : sums) *next++ = static_cast<std::uint8_t>(sum);
    }
  }
  return turned;
}

}  // namespace

Picture load_picture(const Path& path, int channels) {
  const Bytes file = map_file(path);
  const Picture decoded = file.view.starts_with("\x89PNG") ? decode_png(file.view) : decode_jpeg(file.view);
  Picture picture = blank(decoded.width, decoded.height, channels);
  for (std::size_t i = 0; i < decoded.pixels.size() / rgba; ++i) {
    const std::uint8_t* colour = &decoded.pixels[i * rgba];
    if (channels == 1) {
      picture.pixels[i] = (299 * colour[0] + 587 * colour[1] + 114 * colour[2] + 500) / 1000;
    } else {
      std::memcpy(&picture.pixels[i * 3], colour, 3);
    }
  }
  return picture;
}

Picture resized(const Picture& picture, int width, int height) {
  if (width == picture.width && height == picture.height) return picture;
  const auto turn = picture.channels == 1 ? resized_and_turned<1> : resized_and_turned<3>;
  return turn(turn(picture, width), height);
}

}  // namespace bitwright
