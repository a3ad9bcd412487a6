#include "bitwright/data/log_mel.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "bitwright/core/kernels.h"
#include "bitwright/onnx/config_file.h"

namespace bitwright {
namespace {

/// Slaney's scale is linear up to 1,000 Hz, which is 15 mel, and logarithmic above.
double mel_step() { return std::log(6.4) / 27; }
double to_mel(double hertz) { return hertz < 1000 ? hertz * 3 / 200 : 15 + std::log(hertz / 1000) / mel_step(); }
double to_hertz(double mel) { return mel < 15 ? mel * 200 / 3 : 1000 * std::exp((mel - 15) * mel_step()); }

/// Returns triangles of equal area, as [bins, bands].
std::vector<float> mel_filters(const LogMel& settings, std::int64_t bins) {
  const double step = to_mel(settings.sample_rate / 2.0) / static_cast<double>(settings.bands + 1);
  std::vector<float> filters;
  for (std::int64_t bin = 0; bin < bins; ++bin) {
    const double hertz = static_cast<double>(bin * settings.sample_rate) / static_cast<double>(settings.window);
    for (std::int64_t band = 0; band < settings.bands; ++band) {
      const auto edge = [&](int offset) { return to_hertz(step * static_cast<double>(band + offset)); };
      const double height = std::min((hertz - edge(0)) / (edge(1) - edge(0)), (edge(2) - hertz) / (edge(2) - edge(1)));
      filters.push_back(static_cast<float>(std::max(height, 0.0) * 2 / (edge(2) - edge(0))));
    }
  }
  return filters;
}

/// Returns the Fourier transform under a Hann window, with a cosine and a sine for each bin in each row.
std::vector<float> fourier_basis(std::int64_t window, std::int64_t bins) {
  std::vector<float> basis;
  for (std::int64_t time = 0; time < window; ++time) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(time) / static_cast<double>(window);
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      for (const double wave : {std::cos(angle * static_cast<double>(bin)), std::sin(angle * static_cast<double>(bin))})
        basis.push_back(static_cast<float>(wave * (1 - std::cos(angle)) / 2));
    }
  }
  return basis;
}

}  // namespace

LogMel LogMel::of(const Model& model) {
  const ConfigFile config(model, "preprocessor_config.json");
  if (config.path().empty())
    fail("there is no preprocessor_config.json beside {}, which says how sound becomes its input; put it there",
         model.source.name);
  if (const nlohmann::json kind = config.find({"/feature_extractor_type"});
      !kind.is_null() && kind != "WhisperFeatureExtractor")
    fail("'{}' names {}, and only Whisper's features can be computed; quantize each file on .npz samples",
         config.path().string(), kind.dump());
  const auto field = [&](const char* name, std::int64_t usual, std::int64_t most) {
    const std::int64_t value = config.integer({name}).value_or(usual);
    if (value < 1 || value > most) fail("'{}': {} is {}; give 1 to {}", config.path().string(), name + 1, value, most);
    return value;
  };
  const LogMel usual;
  const std::int64_t rate = field("/sampling_rate", usual.sample_rate, 96000);
  return {static_cast<int>(rate), field("/n_fft", usual.window, 4096), field("/hop_length", usual.hop, 4096),
          field("/feature_size", usual.bands, 512), rate * field("/chunk_length", 30, 120)};
}

Tensor LogMel::features(std::span<const float> sound) const {
  const std::int64_t bins = window / 2 + 1;
  const std::int64_t frames = length / hop;
  const std::vector<float> basis = fourier_basis(window, bins);
  const std::vector<float> filters = mel_filters(*this, bins);
  std::vector<float> levels(frames * bands);
  for (std::int64_t frame = 0; frame < frames; ++frame) {
    std::vector<float> spectrum(2 * bins);
    for (std::int64_t i = 0; i < window; ++i) {
      // The sound is mirrored at both ends.
      const std::int64_t time = length - 1 - std::abs(length - 1 - std::abs(frame * hop + i - window / 2));
      if (time >= 0 && time < std::ssize(sound)) add_scaled(spectrum, sound[time], &basis[i * 2 * bins]);
    }
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      const float power = spectrum[2 * bin] * spectrum[2 * bin] + spectrum[2 * bin + 1] * spectrum[2 * bin + 1];
      add_scaled(std::span(levels).subspan(frame * bands, bands), power, &filters[bin * bands]);
    }
  }
  const float floor = std::max(summarize(levels).max * 1e-8F, 1e-10F);
  for (float& level : levels) level = (std::log10(std::max(level, floor)) + 4) / 4;
  return transposed({{1, frames, bands}, std::move(levels)}, {0, 2, 1});
}

}  // namespace bitwright
