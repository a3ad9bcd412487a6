#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/error.h"
#include "bitwright/data/source.h"

namespace bitwright {
namespace {

/// Of one recording, before and after resampling, over all its channels.
constexpr std::int64_t most_audio_values = std::int64_t{1} << 28;
constexpr int most_sample_rate = 1'000'000;

/// One recording's header, and its open file.
class Recording {
 public:
  explicit Recording(const Path& path) : file_(sf_open(path.c_str(), SFM_READ, &info_), sf_close) {
    if (!file_) fail("this is no readable WAV or FLAC file ({}); replace or remove it", sf_strerror(nullptr));
    if (info_.frames == 0) fail("the recording is empty; remove it");
  }

  std::int64_t frames_at(int rate) const {
    const double frames = std::ceil(static_cast<double>(info_.frames) * rate / info_.samplerate);
    if (std::max(frames, static_cast<double>(info_.frames)) * info_.channels > most_audio_values)
      fail("the recording is longer than the limit of {} values; cut it into parts", most_audio_values);
    return static_cast<std::int64_t>(frames);
  }

  /// Interleaved values from -1 to 1. One channel is the mean of the file's.
  std::vector<float> read(int rate, int channels) {
    const std::int64_t frames = frames_at(rate);
    std::vector<float> stored(info_.frames * info_.channels);
    if (sf_readf_float(file_.get(), stored.data(), info_.frames) != info_.frames)
      fail("the recording is damaged or cut short; replace or remove it");
    std::vector<float> mixed = with_channels(std::move(stored), channels);
    if (rate == info_.samplerate) return mixed;
    std::vector<float> resampled(frames * channels);
    if (const soxr_error_t error = soxr_oneshot(info_.samplerate, rate, channels, mixed.data(), info_.frames, nullptr,
                                                resampled.data(), frames, nullptr, nullptr, nullptr, nullptr))
      fail("it cannot be resampled from {} Hz ({}); convert it", info_.samplerate, error);
    return resampled;
  }

 private:
  std::vector<float> with_channels(std::vector<float> stored, int channels) const {
    if (channels == info_.channels) return stored;
    if (channels > 1 && info_.channels > 1)
      fail("it has {} channels, and the model takes {}; mix it down", info_.channels, channels);
    std::vector<float> mixed;
    for (auto frame = stored.begin(); frame != stored.end(); frame += info_.channels) {
      const float sum = std::accumulate(frame, frame + info_.channels, 0.0F);
      mixed.insert(mixed.end(), channels, sum / static_cast<float>(info_.channels));
    }
    return mixed;
  }

  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_;
};

/// How an input of the form [time], [batch, time], [batch, channels, time] or [batch, time, channels] takes sound.
class Waveform {
 public:
  Waveform(const Port& input, int rate) : rate_(rate), is_int16_(input.type.elem == ElemType::int16) {
    const std::vector<Dim> dims = input.type.dims.value_or(std::vector<Dim>(2));
    rank_ = dims.size();
    const auto is_channels = [](const Dim& dim) { return dim.size == 1 || dim.size == 2; };
    channels_last_ = rank_ == 3 && is_channels(dims[2]);
    const bool has_channels = rank_ == 3 && (channels_last_ || is_channels(dims[1]));
    if (rank_ == 0 || (rank_ > 2 && !has_channels) || !(is_float(input.type.elem) || is_int16_))
      fail("the input '{}' takes {}, which is no waveform; compute its features, and give them as .npz samples",
           input.name, to_string(input.type));
    channels_ = rank_ == 3 ? static_cast<int>(dims[channels_last_ ? 2 : 1].size) : 1;
    length_ = dims[channels_last_ ? 1 : rank_ - 1].size;
    if (length_ == 0 || length_ > most_audio_values)
      fail("the input '{}' takes {}, which no recording fits; give .npz samples", input.name, to_string(input.type));
  }

  bool has_fixed_length() const { return length_ > 0; }

  /// A fixed length makes one row of each window of the recording.
  Shape shape_for(const Recording& recording) const {
    const std::int64_t frames = recording.frames_at(rate_);
    const std::int64_t length = has_fixed_length() ? length_ : frames;
    const std::int64_t rows = (frames + length - 1) / length;
    if (rank_ < 3) return {rows, length};
    return channels_last_ ? Shape{rows, length, channels_} : Shape{rows, channels_, length};
  }

  Tensor load(const Path& path) const {
    constexpr float full_scale = 32768;
    Recording recording(path);
    const Shape shape = shape_for(recording);
    std::vector<float> values = recording.read(rate_, channels_);
    values.resize(element_count(shape));
    if (is_int16_) {
      for (float& value : values) value = std::clamp(std::round(value * full_scale), -full_scale, full_scale - 1);
    }
    if (rank_ < 3 || channels_last_) return {shape, std::move(values)};
    return transposed({{shape[0], shape[2], shape[1]}, std::move(values)}, {0, 2, 1});
  }

 private:
  int rate_;
  bool is_int16_;
  std::size_t rank_ = 0;
  bool channels_last_ = false;
  int channels_ = 1;
  /// Negative if it is free.
  std::int64_t length_ = -1;
};

}  // namespace

std::vector<float> read_recording(const Path& file, int rate) {
  return within(fmt::format("'{}'", file.string()), [&] { return Recording(file).read(rate, 1); });
}

std::vector<Record> audio_records(const std::vector<Path>& files, const Port& input, std::optional<int> sample_rate,
                                  Monitor& monitor) {
  const Waveform waveform(input, sample_rate.value_or(1));
  if (!sample_rate)
    fail("the model does not say at what rate its input '{}' takes sound; give --sample-rate, as in 16000", input.name);
  if (*sample_rate < 1 || *sample_rate > most_sample_rate)
    fail("--sample-rate is {}; give hertz, from 1 to {}", *sample_rate, most_sample_rate);
  if (waveform.has_fixed_length())
    monitor.note("recordings are cut into windows of the model's length, and the last of each is filled with silence");
  std::vector<Record> records;
  for (const Path& file : files) {
    const std::string name = fmt::format("'{}'", file.string());
    const Shape shape = within(name, [&] { return waveform.shape_for(Recording(file)); });
    const auto open = [waveform, file, key = input.name] {
      return std::vector{StoredArray::of(key, waveform.load(file))};
    };
    records.push_back({name, open, {{input.name, shape}}});
  }
  return records;
}

}  // namespace bitwright
