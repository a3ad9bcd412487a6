#include "options/words.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/picture.h"

namespace bitwright {
namespace {

/// Reads whole numbers with commas or x between them. Returns none if the text is anything else.
Shape extents_in(std::string_view text) {
  Shape extents;
  for (const std::string& word :
       split(lower_case(std::string(text)), text.find(',') == std::string_view::npos ? 'x' : ',')) {
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), extents.emplace_back());
    if (error != std::errc() || end != word.data() + word.size()) return {};
  }
  return extents;
}

}  // namespace

std::pair<std::string, std::string> split_pair(std::string_view word) {
  const std::size_t equals = word.rfind('=');
  return {std::string(word.substr(0, equals == std::string_view::npos ? 0 : equals)),
          std::string(word.substr(equals + 1))};
}

double parse_number(std::string_view word) {
  std::string_view digits = word.substr(0, word.find_last_not_of(' ') + 1);
  digits.remove_prefix(std::min(digits.find_first_not_of(" +"), digits.size()));
  double value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) fail("'{}' is not a number; write one as in 30 or 0.99", word);
  return value;
}

double parse_seconds(const std::string& word) {
  const std::string text = lower_case(word);
  for (const auto& [unit, seconds] : std::map<std::string, double>{{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}}) {
    if (text.ends_with(unit)) return seconds * parse_number(text.substr(0, text.size() - unit.size()));
  }
  return parse_number(word);
}

std::uint64_t parse_byte_size(std::string_view text) {
  static const std::map<std::string, double> units{{"", 1},         {"b", 1},        {"kb", 1e3},    {"mb", 1e6},
                                                   {"gb", 1e9},     {"k", 1e3},      {"m", 1e6},     {"g", 1e9},
                                                   {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}};
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  std::string unit = lower_case({end, text.end()});
  std::erase(unit, ' ');
  const double bytes = error == std::errc() && units.contains(unit) ? number * units.at(unit) : 0;
  if (!(bytes >= 1 && bytes < 1e18))
    fail("'{}' is not a size; give bytes, or a number with a unit, as in 12MB or 300KiB", text);
  return static_cast<std::uint64_t>(std::llround(bytes));
}

std::pair<std::string, Shape> parse_fixed_shape(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  const Shape shape = extents_in(text.substr(equals + 1));
  if (equals == std::string_view::npos || shape.empty())
    fail("'{}' is not a size or a shape; give one as in batch=1 or image=1,3,224,224", text);
  return {std::string(text.substr(0, equals)), shape};
}

ImageSize parse_image_size(std::string_view text) {
  const Shape sides = extents_in(text);
  if (sides.empty() || sides.size() > 2 || std::ranges::min(sides) < 1 ||
      std::ranges::max(sides) > longest_picture_side)
    fail("'{}' is not a size; give a side such as 256, or WIDTHxHEIGHT, from 1 to {}", text, longest_picture_side);
  return {static_cast<int>(sides[0]), sides.size() == 2 ? std::optional(static_cast<int>(sides[1])) : std::nullopt};
}

ChannelOrder parse_channel_order(std::string_view text) {
  const std::string word = lower_case(std::string(text));
  if (word != "rgb" && word != "bgr") fail("'{}' is not a channel order; give rgb or bgr", text);
  return word == "rgb" ? ChannelOrder::rgb : ChannelOrder::bgr;
}

ImageLayout parse_image_layout(std::string_view text) {
  const std::string word = lower_case(std::string(text));
  if (word != "nchw" && word != "nhwc") fail("'{}' is not a layout; give nchw or nhwc", text);
  return word == "nchw" ? ImageLayout::nchw : ImageLayout::nhwc;
}

}  // namespace bitwright
