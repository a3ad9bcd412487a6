#include "bitwright/quant/block_layout.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/spill.h"
#include "bitwright/plan/weights.h"
#include "bitwright/quant/writer.h"

namespace bitwright {
namespace {

std::int64_t packed_length(std::int64_t codes, int bits) { return (codes * bits + 7) / 8; }

/// Pads each row with zeros until it takes `length` bytes.
Tensor packed_rows(const Tensor& codes, int bits, std::int64_t length) {
  const std::int64_t rows = codes.shape()[0];
  const std::int64_t width = codes.shape()[1];
  const std::string_view bytes = codes.bytes();
  std::string packed(rows * length, '\0');
  for (std::int64_t row = 0; row < rows; ++row)
    packed_codes(bytes.substr(row * width, width), bits).view.copy(&packed[row * length], length);
  return {ElemType::uint8, {rows, length}, Bytes::adopt(std::move(packed))};
}

/// Returns the first `width` codes of each row.
std::optional<std::vector<std::uint8_t>> unpacked_rows(const Tensor& packed, std::int64_t rows, std::int64_t width,
                                                       int bits) {
  const std::string_view bytes = packed.bytes();
  const std::int64_t length = std::ssize(bytes) / rows;
  if (length * rows != std::ssize(bytes) || length < packed_length(width, bits)) return std::nullopt;
  std::vector<std::uint8_t> codes(rows * width);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < width; ++i)
      codes[row * width + i] = (bytes[row * length + i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
  }
  return codes;
}

std::optional<std::vector<std::int32_t>> unpacked_zero_points(const PackedBlocks& blocks, std::int64_t channels,
                                                              int bits) {
  const std::int64_t count = blocks.scales.size();
  if (!blocks.zero_points) return std::vector<std::int32_t>(count, 1 << (bits - 1));
  std::optional<Tensor> whole = try_convert(*blocks.zero_points, ElemType::uint8);
  if (!is_float(blocks.zero_points->type())) {
    const auto codes = unpacked_rows(*blocks.zero_points, channels, count / channels, bits);
    whole = codes ? std::optional(Tensor::list(*codes)) : std::nullopt;
  }
  if (!whole || whole->size() != count || std::ranges::max(whole->values<std::uint8_t>()) >= 1 << bits)
    return std::nullopt;
  return to_vector<std::int32_t>(*whole);
}

}  // namespace

PackedBlocks pack_blocks(const Tensor& weights, const Quantizer& quantizer, bool may_halve) {
  const Encoding& encoding = quantizer.encoding;
  const int bits = encoding.block_bits();
  const Tensor codes = encode(weights, quantizer);
  const std::int64_t blocks = blocks_per_channel(weights.shape(), encoding);
  const Shape shape{std::ssize(encoding.scales) / blocks, blocks};
  PackedBlocks packed{packed_rows(encoding.axis == 0 ? codes : transposed(codes, {1, 0}), bits,
                                  packed_length(blocks * encoding.block, bits)),
                      convert({shape, encoding.scales}, weights.type())};
  // A large model's codes would add up to more than anything else in memory.
  packed.codes = spilled_if_large(packed.codes);
  const auto halves = try_convert(packed.scales, ElemType::float16);
  if (may_halve && halves && static_cast<double>(halves->size()) >= least_half_scales &&
      convert(*halves, weights.type()) == packed.scales)
    packed.scales = *halves;
  if (!encoding.zero_points.empty() || encoding.zero_point != 1 << (bits - 1))
    packed.zero_points = packed_rows(zero_points(encoding).reshaped(shape), bits, packed_length(blocks, bits));
  return packed;
}

std::optional<Quantizer> unpack_blocks(const PackedBlocks& blocks, std::int64_t channels, std::int64_t depth, int bits,
                                       int block) {
  if (channels <= 0 || depth <= 0 || !is_block_size(block) || (bits != 2 && bits != 4 && bits != 8) ||
      !is_float(blocks.scales.type()) || !all_finite(blocks.scales) || blocks.scales.size() % channels != 0 ||
      blocks.scales.size() / channels != (depth - 1) / block + 1)
    return std::nullopt;
  auto codes = unpacked_rows(blocks.codes, channels, depth, bits);
  auto zeros = unpacked_zero_points(blocks, channels, bits);
  if (!codes || !zeros) return std::nullopt;
  const std::int32_t last = (1 << bits) - 1;
  Encoding encoding{ElemType::uint8, {0, last}, to_vector<float>(blocks.scales), 0, 0, *std::move(zeros), block};
  // Other tools write scales that are negative or zero, and an encoding has neither.
  const Tensor outline(ElemType::uint8, {channels, depth},
                       {nullptr, {reinterpret_cast<const char*>(codes->data()), codes->size()}});
  for_each_scaled(outline, encoding, [&](std::size_t index, std::size_t slice) {
    std::uint8_t& code = (*codes)[index];
    const float scale = encoding.scales[slice];
    if (scale <= 0) code = scale < 0 ? last - code : encoding.zero_points[slice];
  });
  for (std::size_t i = 0; i < encoding.scales.size(); ++i) {
    if (encoding.scales[i] < 0) encoding.zero_points[i] = last - encoding.zero_points[i];
    encoding.scales[i] = encoding.scales[i] == 0 ? least_scale : std::abs(encoding.scales[i]);
  }
  if (std::ranges::count(encoding.zero_points, last / 2 + 1) == std::ssize(encoding.zero_points)) {
    encoding.zero_points.clear();
    encoding.zero_point = last / 2 + 1;
  }
  return Quantizer{.kind = Quantizer::Kind::weight,
                   .encoding = std::move(encoding),
                   .codes = Tensor({channels, depth}, *std::move(codes))};
}

}  // namespace bitwright
