#include "bitwright/backend/litert/header.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "bitwright/core/text.h"
#include "bitwright/tflite/summary.h"

namespace bitwright::litert {
namespace {

std::string replacing(std::string text, const char* pattern, const char* replacement) {
  RE2::GlobalReplace(&text, RE2(pattern, RE2::Latin1), replacement);
  return text;
}

std::string in_capitals(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

/// Returns "AddConv2D" for "CONV_2D".
std::string resolver_method(const std::string& op) {
  std::string name = "Add";
  for (const std::string& word : split(op, '_'))
    name += word == "2D" || word == "LSTM" ? word
            : word == "MATMUL"             ? "MatMul"
            : word == "PADV2"              ? "PadV2"
                                           : word.substr(0, 1) + lower_case(word.substr(1));
  return name;
}

std::string ports_text(const std::string& prefix, const std::vector<tflite::FilePort>& ports) {
  std::string text;
  for (std::size_t i = 0; const tflite::FilePort& port : ports) {
    // No other characters can end a comment, or carry it on to the next line.
    text +=
        fmt::format("\n// \"{}\" is {}[{}].\n#define {}_{}_ELEMENTS {}\n", replacing(port.name, R"([^\w .:/-])", "_"),
                    to_string(port.type), fmt::join(port.shape, ","), prefix, i, element_count(port.shape));
    if (port.encoding)
      text += fmt::format("#define {0}_{1}_SCALE {2:.8e}f\n#define {0}_{1}_ZERO_POINT ({3})\n", prefix, i,
                          port.encoding->scales[0], port.encoding->zero_point);
    ++i;
  }
  return text;
}

/// Micro keeps records for each tensor and each scale, and its planner leaves gaps between tensors.
std::uint64_t estimated_arena(const tflite::Summary& summary) {
  return 2 * summary.peak_bytes + 256 * summary.tensor_count + 8 * summary.scale_count + 4096;
}

}  // namespace

std::string header_text(std::string_view file, const std::string& stem, std::optional<std::uint64_t> arena_bytes) {
  constexpr std::size_t bytes_per_line = 24;
  const tflite::Summary summary = tflite::summarize(file);
  const std::string name = replacing(replacing(lower_case(stem), "[^a-z0-9]+", "_"), "^([^a-z]|$)", R"(model_\1)");
  const std::string prefix = in_capitals(name);
  std::string data;
  for (std::size_t start = 0; start < file.size(); start += bytes_per_line) {
    const auto line =
        transformed(file.substr(start, bytes_per_line), [](char byte) { return static_cast<std::uint8_t>(byte); });
    data += fmt::format("  {},\n", fmt::join(line, ","));
  }
  const auto calls = transformed(summary.operators, [](const std::string& op) {
    return fmt::format("    (resolver).{}(); /* {} */ \\\n", resolver_method(op), op);
  });
  return fmt::format(R"(// Bitwright wrote this model for TensorFlow Lite Micro.
// A real value is (code - ZERO_POINT) * SCALE.
#ifndef {0}_MODEL_H_
#define {0}_MODEL_H_

#ifndef __cplusplus
#include <stdalign.h>
#endif

// {2}
#define {0}_ARENA_SIZE {3}
{4}{5}
// Give the first to tflite::MicroMutableOpResolver, and that resolver to the second.
#define {0}_OPERATOR_COUNT {6}
#define {0}_ADD_OPERATORS(resolver) \
  do {{ \
{7}  }} while (0)

#define {0}_DATA_SIZE {8}
alignas(16) static const unsigned char {1}_data[{0}_DATA_SIZE] = {{
{9}}};

#endif
)",
                     prefix, name,
                     arena_bytes
                         ? "Micro's reference kernels need this much on a 64-bit host. Optimized ones may need more."
                         : "This is a generous estimate. Ask the interpreter's arena_used_bytes() for the real size.",
                     arena_bytes.value_or(estimated_arena(summary)), ports_text(prefix + "_INPUT", summary.inputs),
                     ports_text(prefix + "_OUTPUT", summary.outputs), summary.operators.size(), fmt::join(calls, ""),
                     file.size(), data);
}

}  // namespace bitwright::litert
