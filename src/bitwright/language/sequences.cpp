#include "bitwright/language/sequences.h"

#include <algorithm>
#include <cmath>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/data/log_mel.h"
#include "bitwright/data/text.h"

namespace bitwright {
namespace {

/// No job reads more than this many, so a large file is sampled.
constexpr std::size_t most_sequences = 640;

template <class Item>
std::vector<Item> evenly_spaced(const std::vector<Item>& items, std::size_t most) {
  std::vector<Item> some;
  const std::size_t count = std::min(most, items.size());
  for (std::size_t i = 0; i < count; ++i) some.push_back(items[(2 * i + 1) * items.size() / (2 * count)]);
  return some;
}

/// Cuts the text between characters, and keeps pieces from all over it.
std::vector<TextSample> pieces_of(const std::string& text) {
  constexpr std::size_t piece_bytes = 16384;
  constexpr std::size_t most_pieces = 64;
  if (text.size() <= piece_bytes * most_pieces) return {{text}};
  const auto boundary = [&](std::size_t at) {
    while (at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80) ++at;
    return at;
  };
  std::vector<TextSample> pieces;
  for (std::size_t i = 0; i < most_pieces; ++i) {
    const std::size_t first = boundary(i * text.size() / most_pieces);
    pieces.push_back({text.substr(first, boundary(first + piece_bytes) - first)});
  }
  return pieces;
}

std::vector<Sequence> text_windows(const Path& file, const Architecture& architecture, const Tokenizer& tokenizer) {
  constexpr std::int64_t least_tokens = 256;
  constexpr std::int64_t wanted_windows = 24;
  Ints tokens;
  for (const Tokens& piece : tokenizer.encode(pieces_of(read_running_text(file)), false))
    std::ranges::copy(piece.ids, back_inserter(tokens));
  if (std::ssize(tokens) < least_tokens)
    fail("'{}' has too little text: {}; give {} or more, and for good figures 50,000", file.string(),
         counted(tokens.size(), "token"), least_tokens);
  // A model that was trained with a token at the start of each text does badly without it.
  Ints start = tokenizer.encode(std::vector<TextSample>{{""}}, true).at(0).ids;
  start.resize(std::min<std::size_t>(start.size(), 1));
  const std::int64_t length =
      std::clamp<std::int64_t>(std::min(std::ssize(tokens) / wanted_windows, architecture.most_tokens),
                               std::clamp<std::int64_t>(architecture.most_tokens, 4, 32), 256);
  std::vector<Sequence> windows;
  const std::int64_t step = length - std::ssize(start);
  for (std::int64_t first = 0; first + step <= std::ssize(tokens); first += step) {
    Sequence& window =
        windows.emplace_back(fmt::format("'{}', from token {}", file.string(), first), Tensor(), start, length / 2);
    window.tokens.insert(window.tokens.end(), tokens.begin() + first, tokens.begin() + first + step);
  }
  return evenly_spaced(windows, most_sequences);
}

std::vector<Sequence> source_lines(const Path& file, const Architecture& architecture, const Tokenizer& tokenizer) {
  const std::vector<TextSample> lines = evenly_spaced(read_lines(file), most_sequences);
  std::vector<TextSample> texts;
  for (const TextSample& line : lines) texts.insert(texts.end(), {{line.front()}, {line.back()}});
  const std::vector<Tokens> tokens =
      tokenizer.encode(texts, true, std::min<std::int64_t>(architecture.most_tokens, 512));
  std::vector<Sequence> sequences;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Ints& ids = tokens[2 * i].ids;
    sequences.push_back({.name = fmt::format("'{}', text {}", file.string(), i + 1),
                         .source = {{1, std::ssize(ids)}, ids},
                         .target = lines[i].size() > 1 ? tokens[2 * i + 1].ids : Ints{}});
  }
  return sequences;
}

std::vector<Sequence> heard_windows(const Path& path, const Model& encoder, Monitor& monitor) {
  constexpr std::size_t most_recordings = 128;
  const std::vector<Path> files = evenly_spaced(recordings_at(path), most_recordings);
  if (files.empty())
    fail("'{}' holds no recordings, which {} takes; give WAV or FLAC files", path.string(), encoder.source.name);
  const LogMel settings = LogMel::of(encoder);
  std::vector<Sequence> windows;
  for (std::size_t done = 0; const Path& file : files) {
    monitor.progress("reading", done++, files.size());
    const std::vector<float> sound = read_recording(file, settings.sample_rate);
    Ints starts{0};
    // A last window of under a second has nothing to transcribe.
    while (starts.back() + settings.length + settings.sample_rate < std::ssize(sound))
      starts.push_back(starts.back() + settings.length);
    for (const std::int64_t first : evenly_spaced(starts, most_recordings / files.size())) {
      windows.push_back(
          {fmt::format("'{}'{}", file.string(),
                       first > 0 ? fmt::format(", from {} s", first / settings.sample_rate) : ""),
           settings.features(std::span(sound).subspan(first, std::min(settings.length, std::ssize(sound) - first)))});
    }
  }
  return windows;
}

Ints prompt_for(const Generator& reference, Decoding decoding) {
  const Architecture& architecture = reference.architecture();
  Ints prompt = architecture.start;
  if (!architecture.languages.empty()) {
    const std::vector<float> logits = to_vector<float>(reference.advance(decoding, prompt));
    prompt.push_back(std::ranges::max(architecture.languages, {}, [&](std::int64_t token) {
      return token >= 0 && token < std::ssize(logits) ? logits[token] : -INFINITY;
    }));
  }
  std::ranges::copy(architecture.forced, back_inserter(prompt));
  return prompt;
}

/// Moves that many out of `sequences`.
std::vector<Sequence> take_spread(std::vector<Sequence>& sequences, std::size_t count) {
  std::vector<Sequence> taken = spread(sequences, count);
  std::erase_if(sequences,
                [&](const Sequence& own) { return std::ranges::count(taken, own.name, &Sequence::name) > 0; });
  return taken;
}

bool have_one_content(const Sequence& a, const Sequence& b) { return a.tokens == b.tokens && a.source == b.source; }

}  // namespace

std::vector<Sequence> read_sequences(const Path& path, const Architecture& architecture, const ModelFolder& folder,
                                     const Tokenizer& tokenizer, Monitor& monitor) {
  if (path.empty()) return {};
  if (std::error_code ignored; !std::filesystem::exists(path, ignored))
    fail("the samples '{}' do not exist; check the path", path.string());
  if (architecture.encoder && architecture.hears)
    return heard_windows(path, folder.files[*architecture.encoder].model, monitor);
  if (!is_text_file(path))
    fail("'{}' is no text, which {} takes; give a .txt or .jsonl file", path.string(), folder.main().source.name);
  return architecture.encoder ? source_lines(path, architecture, tokenizer)
                              : text_windows(path, architecture, tokenizer);
}

void complete_sequences(std::span<Sequence> sequences, const Generator& reference, const Context& context) {
  for_each_task(sequences.size(), context.workers(), "generating", context.monitor(), [&](std::size_t i) {
    Sequence& sequence = sequences[i];
    if (!sequence.tokens.empty()) return;
    within(sequence.name, [&] {
      const Decoding decoding = reference.begin(sequence.source);
      sequence.tokens = prompt_for(reference, decoding);
      sequence.prompt = sequence.tokens.size();
      Ints rest = sequence.target.empty() ? reference.generate(decoding, sequence.tokens, most_generated_tokens)
                                          : sequence.target;
      // A tokenizer may add the very token that is forced.
      if (rest.size() > 1 && rest[0] == sequence.tokens.back()) rest.erase(rest.begin());
      rest.resize(std::min({std::ssize(rest), most_generated_tokens,
                            reference.architecture().most_tokens - std::ssize(sequence.tokens)}));
      std::ranges::copy(rest, back_inserter(sequence.tokens));
    });
  });
}

std::vector<Sequence> spread(const std::vector<Sequence>& sequences, std::size_t most) {
  return evenly_spaced(sequences, most);
}

SequenceSplit split_sequences(const std::vector<Sequence>& data, const std::vector<Sequence>& evaluation,
                              Effort effort) {
  SequenceSplit split;
  // A copy of a sample would flatter the verdict.
  for (const Sequence& own : data.empty() ? evaluation : data) {
    if (std::ranges::none_of(split.fitting, std::bind_front(have_one_content, own))) split.fitting.push_back(own);
  }
  if (split.fitting.empty()) return split;
  // A window of running text has far more tokens than a sentence.
  const std::size_t scale = split.fitting[0].tokens.empty() ? 3 : 1;
  const std::size_t count = split.fitting.size();
  split.test = !evaluation.empty()
                   ? spread(evaluation, 64 * scale)
                   : take_spread(split.fitting, std::clamp(count / 4, std::min<std::size_t>(8, count / 2), 16 * scale));
  split.validation = take_spread(split.fitting, std::min(split.fitting.size() / 4, 8 * scale));
  split.fitting = spread(split.fitting, (effort == Effort::high ? 160 : 64) * scale);
  if (split.validation.empty()) split.validation = split.fitting;
  if (split.test.empty()) split.test = split.fitting;
  for (const auto* part : {&split.fitting, &split.validation})
    split.overlaps |= std::ranges::find_first_of(*part, split.test, have_one_content) != part->end();
  return split;
}

}  // namespace bitwright
