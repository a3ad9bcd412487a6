#include "bitwright/core/text.h"

#include <boost/locale/encoding_utf.hpp>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>
#include <utility>

#include "bitwright/core/error.h"

namespace bitwright {
namespace {

/// Edits that turn `word` into some part of `text`, so that "fc1" is close to "encoder.fc2".
std::size_t distance_to_part(std::string_view word, std::string_view text) {
  std::vector<std::size_t> column(word.size() + 1);
  std::iota(column.begin(), column.end(), std::size_t{0});
  std::size_t best = column.back();
  for (const char letter : text) {
    std::size_t diagonal = 0;
    for (std::size_t i = 1; i < column.size(); ++i) {
      const std::size_t replaced = diagonal + (word[i - 1] == letter ? 0 : 1);
      diagonal = std::exchange(column[i], std::min({replaced, column[i] + 1, column[i - 1] + 1}));
    }
    best = std::min(best, column.back());
  }
  return best;
}

}  // namespace

std::string counted(std::uint64_t count, std::string_view noun) {
  const std::string_view plural = noun.ends_with("ch") ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : plural);
}

std::string quoted_list(const std::vector<std::string>& names, std::size_t most) {
  if (names.empty()) return "none";
  std::string text;
  for (std::size_t i = 0; i < std::min(most, names.size()); ++i) text += (i == 0 ? "'" : ", '") + names[i] + "'";
  if (names.size() > most) text += fmt::format(" and {} more", names.size() - most);
  return text;
}

std::vector<std::string> nearest(std::string_view word, std::vector<std::string> candidates, std::size_t most) {
  const std::string wanted = lower_case(std::string(word));
  std::set<std::tuple<std::size_t, std::size_t, std::string>> ranked;
  for (auto& candidate : candidates) {
    const std::size_t distance = distance_to_part(wanted, lower_case(candidate));
    const std::size_t length = candidate.size();
    if (length > 0) ranked.emplace(distance, length, std::move(candidate));
  }
  std::vector<std::string> result;
  for (const auto& entry : ranked) {
    if (result.size() < most) result.push_back(std::get<std::string>(entry));
  }
  return result;
}

std::string byte_size(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  if (size >= 1e4) return fmt::format("{:.0f} kB", size / 1e3);
  return fmt::format("{} B", bytes);
}

std::string text_of_file(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  const bool is_big_endian = bytes.starts_with("\xfe\xff");
  if (!is_big_endian && !bytes.starts_with("\xff\xfe")) return std::string(bytes);
  std::u16string units;
  for (std::size_t i = 2; i + 1 < bytes.size(); i += 2) {
    const auto byte = [&](bool is_high) { return static_cast<unsigned char>(bytes[i + (is_high != is_big_endian)]); };
    units += static_cast<char16_t>(byte(true) << 8U | byte(false));
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::size_t position_of(std::string_view name, std::span<const std::string_view> names, std::string_view kind) {
  const auto plain = [](unsigned char c) { return c == '_' ? '-' : std::tolower(c); };
  const auto found = std::ranges::find_if(
      names, [&](std::string_view own) { return std::ranges::equal(own, name, {}, plain, plain); });
  if (found == names.end()) fail("'{}' is not a {}; use one of {}", name, kind, fmt::join(names, ", "));
  return found - names.begin();
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return result;
}

}  // namespace bitwright
