// libFuzzer's entry point. BITWRIGHT_READER names the reader.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>

#include "bitwright/core/exceptions.h"
#include "readers.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const name = std::getenv("BITWRIGHT_READER");
  static const auto& read = bitwright::file_readers().at(name ? name : "model");
  try {
    read({reinterpret_cast<const char*>(data), size});
  } catch (const bitwright::Error&) {
    return 0;
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

/// A changed byte seldom leaves text valid, so half of the changes to text swap one number for an awkward value.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  static constexpr std::array awkward{
      "0",     "1",    "-1",    "2",    "7", "255", "-129", "65536", "2147483647", "-2147483648", "9223372036854775807",
      "1e-45", "3e38", "1e308", "null", "[]"};
  std::minstd_rand random(seed);
  std::string text(reinterpret_cast<const char*>(data), size);
  const std::size_t start = text.find_first_of("-0123456789", random() % (size + 1));
  if (random() % 2 == 0 || start == std::string::npos || text.find('{') > 16) return LLVMFuzzerMutate(data, size, most);
  text.replace(start, text.find_first_not_of("-0123456789.e", start) - start, awkward.at(random() % awkward.size()));
  return text.copy(reinterpret_cast<char*>(data), most);
}
