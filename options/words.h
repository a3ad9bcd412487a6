/// Reading the values that users type. Each function throws `Error` for a word that it cannot read.
#pragma once

#include "bitwright/bitwright.h"

namespace bitwright {

/// Returns what is before the last "=", which may be nothing, and what is after it.
std::pair<std::string, std::string> split_pair(std::string_view word);
double parse_number(std::string_view word);
/// Reads "90", "90s", "2m", "2min" or "1h".
double parse_seconds(const std::string& word);
/// Reads "300000", "1.5MB" or "64 KiB".
std::uint64_t parse_byte_size(std::string_view text);
/// Reads "batch=1" or "image=1,3,224,224".
std::pair<std::string, Shape> parse_fixed_shape(std::string_view text);
/// Reads "256" or "320x240".
ImageSize parse_image_size(std::string_view text);
ChannelOrder parse_channel_order(std::string_view text);
ImageLayout parse_image_layout(std::string_view text);

/// Returns a metric that runs the shell command with the model's path added, and reads the last line that it prints.
ModelMetric command_metric(const std::string& command);

}  // namespace bitwright
