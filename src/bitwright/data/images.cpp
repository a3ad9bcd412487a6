
#include <algorithm>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/picture.h"
#include "bitwright/data/source.h"

namespace bitwright {
namespace {

/// Everything about preparing an image that the options and the model's input decide together.
class Preparation {
 public:
  Preparation(const Port& input, ImageOptions options) : input_(input), options_(std::move(options)) {
    const std::vector<Dim> dims = input.type.dims.value_or(std::vector<Dim>(4));
    const auto is_channels = [](const Dim& dim) { return dim.size == 1 || dim.size == 3; };
    // A batch of spectrograms or of sequences has three axes too.
    if (dims.size() != 4 && (dims.size() != 3 || !(is_channels(dims[0]) || is_channels(dims[2])))) {
      fail("the input '{}' takes {}, which is no image; give .npz samples", input.name, to_string(input.type));
    }
    const std::span<const Dim> image = std::span(dims).last(3);
    if (!options_.layout && is_channels(image[0]) == is_channels(image[2])) {
      fail("the input '{}' is {}, which does not show where its channels are; give --layout nchw or --layout nhwc",
           input.name, to_string(input.type));
    }
    planar_ = options_.layout ? options_.layout == ImageLayout::nchw : is_channels(image[0]);
    const Dim& channels = image[planar_ ? 0 : 2];
    if (channels.fixed() && !is_channels(channels)) {
      fail("in that layout the input '{}' has {} channels, and images give 1 or 3; check --layout", input.name,
           channels.size);
    }
    channels_ = channels.size == 1 ? 1 : 3;
    height_ = image[planar_ ? 1 : 0];
    width_ = image[planar_ ? 2 : 1];
    batched_ = dims.size() == 4;
    settle_scaling();
  }

  bool stretches() const { return !options_.resize && !options_.crop && (width_.fixed() || height_.fixed()); }

  /// A shape that stands for that of every image, since they all fit or fail when they are read.
  Shape outline() const {
    return shape_of(std::max<std::int64_t>(width_.size, 1), std::max<std::int64_t>(height_.size, 1));
  }

  Tensor load(const Path& file) const {
    const Picture picture = resize(load_picture(file, channels_));
    const int width = options_.crop ? options_.crop->width : picture.width;
    const int height = options_.crop ? options_.crop->height.value_or(width) : picture.height;
    if (width > picture.width || height > picture.height) {
      fail("the image is {}x{}, too small to crop {}x{}; give a larger --resize", picture.width, picture.height, width,
           height);
    }
    if ((width_.fixed() && width != width_.size) || (height_.fixed() && height != height_.size)) {
      fail("the image comes out as {}x{}, and the input '{}' takes {}; correct --resize or --crop", width, height,
           input_.name, to_string(input_.type));
    }
    const int left = (picture.width - width) / 2;
    const int top = (picture.height - height) / 2;
    const std::size_t area = static_cast<std::size_t>(width) * height;
    std::vector<float> values(area * channels_);
    for (int channel = 0; channel < channels_; ++channel) {
      const int source = options_.channel_order == ChannelOrder::bgr ? channels_ - 1 - channel : channel;
      const std::vector<float> scaled = scaled_levels(channel);
      std::size_t index = planar_ ? channel * area : channel;
      for (int y = 0; y < height; ++y) {
        for (int x = 0; x < width; ++x, index += planar_ ? 1 : channels_)
          values[index] = scaled[picture.at(left + x, top + y, source)];
      }
    }
    return {shape_of(width, height), std::move(values)};
  }

 private:
  std::vector<float> scaled_levels(int channel) const {
    std::vector<float> scaled(256);
    for (std::size_t level = 0; level < scaled.size(); ++level)
      scaled[level] = (static_cast<float>(level) / levels_per_unit_ - options_.mean[channel]) / options_.std[channel];
    return scaled;
  }

  void settle_scaling() {
    const bool given = !options_.mean.empty() || !options_.std.empty() || options_.pixel_range;
    if (is_float(input_.type.elem) && !given) {
      fail(
          "the input '{}' is float, and the model does not say how it wants pixels scaled; give --mean and --std, as "
          "in "
          "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225, or --pixel-range 1 or 255 for plain pixels",
          input_.name);
    }
    const float range = options_.pixel_range.value_or(is_float(input_.type.elem) ? 1 : 255);
    if (!(std::isfinite(range) && range > 0))
      fail("--pixel-range is {}; give a positive number, such as 1 or 255", range);
    levels_per_unit_ = 255 / range;
    for (const auto& [list, name, neutral] :
         {std::tuple{&options_.mean, "--mean", 0.0F}, std::tuple{&options_.std, "--std", 1.0F}}) {
      if (list->size() <= 1) list->assign(channels_, list->empty() ? neutral : float{list->front()});
      if (std::ssize(*list) != channels_)
        fail("{} has {} numbers for {}; give one, or one each", name, list->size(), counted(channels_, "channel"));
      if (!options_.pixel_range && std::ranges::max(*list) > range) {
        fail("{} is above 1, while pixels run from 0 to 1; add --pixel-range 255 if that is what it is meant for",
             name);
      }
    }
    if (!(std::ranges::min(options_.std) > 0)) fail("--std must be above 0; correct it");
  }

  Picture resize(const Picture& picture) const {
    const auto or_own = [](const Dim& dim, int own) {
      return dim.fixed() ? static_cast<int>(std::min<std::int64_t>(dim.size, longest_picture_side + 1)) : own;
    };
    if (stretches()) return resized(picture, or_own(width_, picture.width), or_own(height_, picture.height));
    if (!options_.resize) return picture;
    const auto [width, height] = *options_.resize;
    if (height) return resized(picture, width, *height);
    const int shorter = std::min(picture.width, picture.height);
    return resized(picture, picture.width * width / shorter, picture.height * width / shorter);
  }

  Shape shape_of(std::int64_t width, std::int64_t height) const {
    Shape shape = planar_ ? Shape{channels_, height, width} : Shape{height, width, channels_};
    if (batched_) shape.insert(shape.begin(), 1);
    return shape;
  }

  Port input_;
  ImageOptions options_;
  Dim width_;
  Dim height_;
  int channels_ = 3;
  float levels_per_unit_ = 1;
  bool planar_ = true;
  bool batched_ = true;
};

}  // namespace

std::vector<Record> image_records(const std::vector<Path>& files, const Port& input, const ImageOptions& options,
                                  Monitor& monitor) {
  const auto preparation = std::make_shared<const Preparation>(input, options);
  if (preparation->stretches())
    monitor.note("images of another size are stretched to the model's; --resize and --crop change that");
  if (options.mean.empty() != options.std.empty())
    monitor.note(options.std.empty() ? "there is no --std, so it is 1" : "there is no --mean, so it is 0");
  std::vector<Record> records;
  for (const Path& file : files) {
    const auto open = [preparation, file, name = input.name] {
      return std::vector{StoredArray::of(name, preparation->load(file))};
    };
    records.push_back({fmt::format("'{}'", file.string()), open, {{input.name, preparation->outline()}}});
  }
  return records;
}

}  // namespace bitwright
