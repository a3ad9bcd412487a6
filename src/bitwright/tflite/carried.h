/// What a TFLite file holds and ONNX has no place for. It travels in the model's metadata.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace bitwright::tflite {

constexpr const char* carried_key = "bitwright.tflite";

/// The runtime keeps the state of such an LSTM from one run to the next.
struct FusedLstm {
  float cell_clip = 0;
  bool is_time_major = false;
  /// These two are empty in float. They are of the input, the eight weights, the hidden state and the cell.
  std::vector<float> scales;
  std::vector<int> zero_points;

  /// Returns infinity if nothing bounds its cell.
  float cell_bound() const;
};

struct Carried {
  std::vector<std::pair<std::string, std::string>> metadata;
  /// This zip holds label files. Its offsets count from its own start.
  std::string archive;
  /// The names are in the order of the ports. All three are empty if the file has no signature.
  std::string signature;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  /// These layers quantize their input as they run. Each name says whether it then gets a zero point.
  std::map<std::string, bool> dynamic_layers;
  std::map<std::string, FusedLstm> lstms;
};

std::string serialize(const Carried& carried);
/// Throws `Error` if the text is damaged, or of a newer version.
Carried parse_carried(std::string_view text);

/// Returns the zip that is appended to a file, if there is one.
std::string archive_of(std::string_view file);
void append_archive(std::string& file, std::string archive);

}  // namespace bitwright::tflite
