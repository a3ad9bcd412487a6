#include "bitwright/language/judge.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/kernels.h"
#include "bitwright/core/platform.h"
#include "bitwright/core/text.h"
#include "bitwright/measure/decisions.h"
#include "bitwright/onnx/check.h"
#include "bitwright/onnx/save.h"

namespace bitwright {
namespace {

/// A decoder reads this many tokens of each window one at a time. The rest go through in one run, which is far quicker.
constexpr std::size_t stepped_tokens = 8;

/// Returns the logits for the last of the tokens that are predicted, and for as many before as the model gives.
Tensor read_through(const Generator& model, const Sequence& sequence) {
  const std::span tokens = std::span(sequence.tokens).first(sequence.tokens.size() - 1);
  const std::size_t predicted = sequence.tokens.size() - sequence.prompt;
  const std::size_t stepped = model.architecture().encoder ? predicted - 1 : std::min(stepped_tokens, predicted - 1);
  Decoding decoding = model.begin(sequence.source);
  const Tensor first = model.advance(decoding, tokens.first(tokens.size() - stepped));
  const std::int64_t rows = first.shape()[0];
  std::vector parts{first.rows(std::max(rows - static_cast<std::int64_t>(predicted - stepped), std::int64_t{0}), rows)};
  for (const std::int64_t& token : tokens.last(stepped)) parts.push_back(model.advance(decoding, {&token, 1}));
  return concatenated(parts);
}

Ints prompt_of(const Sequence& sequence, std::size_t most = SIZE_MAX) {
  return {sequence.tokens.begin(),
          sequence.tokens.begin() + static_cast<std::ptrdiff_t>(std::min(sequence.prompt, most))};
}

Ints own_text(const Generator& model, const Sequence& sequence, std::vector<Call>* calls = nullptr) {
  return model.generate(model.begin(sequence.source, calls), prompt_of(sequence), most_generated_tokens);
}

/// The logits of both models end at the sequence's last token.
BatchScore score_logits(const Tensor& expected, const Tensor& actual, const Sequence& sequence) {
  const auto width = static_cast<std::size_t>(expected.shape()[1]);
  if (actual.shape()[1] != expected.shape()[1])
    fail("the two models have {} and {} tokens; give two forms of one model", width, actual.shape()[1]);
  std::map<std::string, Sums> sums{{"kl", Sums(2)}, {"agreement", Sums(2)}, {"perplexity", Sums(3)}};
  ErrorSums errors;
  for (std::size_t back = 1; std::cmp_less_equal(back, std::min(expected.shape()[0], actual.shape()[0])); ++back) {
    const auto want = expected.values<float>().last(back * width).first(width);
    const auto got = actual.values<float>().last(back * width).first(width);
    ErrorSums own;
    own.add(want, got);
    errors.merge(own);
    const Divergence divergence = divergence_of_logits(want, got);
    const auto next = static_cast<std::size_t>(sequence.tokens[sequence.tokens.size() - back]);
    const bool agrees = std::ranges::max_element(want) - want.begin() == std::ranges::max_element(got) - got.begin();
    sums["kl"][0] += std::isfinite(own.noise) ? divergence.kl : lost_nats;
    sums["agreement"][0] += agrees ? 0 : 1;
    sums["perplexity"][0] += next < width ? std::fmin(divergence.log_sum - got[next], 5 * lost_nats) : 0;
    sums["perplexity"][2] += next < width ? std::fmin(divergence.reference_log_sum - want[next], 5 * lost_nats) : 0;
    for (auto& [metric, each] : sums) ++each[1];
  }
  sums["sqnr_db"] = {errors.noise, errors.signal, errors.other, errors.product};
  BatchScore score{.samples = 1};
  for (auto& [metric, each] : sums) score.sums[{0, metric}] = std::move(each);
  return score;
}

/// These are the runs that are timed: those that read a prompt, and those that `count` tokens or whole texts take.
struct TimedRuns {
  std::vector<Call> prefill;
  std::vector<Call> decoding;
  double count = 0;
};

/// A decoder decodes after half a window. An encoder-decoder follows the sequence, so that both models do the same
/// work.
TimedRuns runs_to_time(const Generator& model, std::span<const Sequence> sequences) {
  const bool has_encoder = model.architecture().encoder.has_value();
  TimedRuns runs;
  for (const Sequence& sequence : sequences.first(std::min<std::size_t>(sequences.size(), has_encoder ? 3 : 1))) {
    std::vector<Call> calls;
    Decoding decoding = model.begin(sequence.source, &calls);
    model.advance(decoding, prompt_of(sequence));
    const std::ptrdiff_t reading = std::ssize(calls);
    const auto rest = std::span(sequence.tokens).subspan(sequence.prompt);
    for (const std::int64_t& token : rest.first(has_encoder ? rest.size() - 1 : std::min(rest.size(), stepped_tokens)))
      model.advance(decoding, {&token, 1});
    runs.prefill.insert(runs.prefill.end(), calls.begin(), calls.begin() + reading);
    runs.decoding.insert(runs.decoding.end(), calls.begin() + (has_encoder ? 0 : reading), calls.end());
    runs.count += has_encoder ? 1 : static_cast<double>(std::ssize(calls) - reading);
  }
  return runs;
}

/// The models take turns, and each run counts with its best time, so that a busy neighbour matters little.
Speed best_speed(const std::array<const Generator*, 2>& models, const std::array<std::span<const Call>, 2>& calls,
                 double count, Monitor& monitor) {
  constexpr std::size_t rounds = 4;
  std::array<std::vector<double>, 2> best;
  for (std::size_t round = 0; round < rounds; ++round) {
    monitor.progress("timing", round, rounds);
    for (const std::size_t side : {0, 1}) {
      best.at(side).resize(calls.at(side).size(), INFINITY);
      for (std::size_t i = 0; double& seconds : best.at(side))
        seconds = std::min(seconds, models.at(side)->time(calls.at(side).subspan(i++, 1)));
    }
  }
  return {std::reduce(best[0].begin(), best[0].end()) / count, std::reduce(best[1].begin(), best[1].end()) / count};
}

}  // namespace

std::uint64_t size_of(const ModelFolder& folder, const Architecture& architecture) {
  std::uint64_t bytes = 0;
  for (const std::size_t position : architecture.running()) {
    const ModelFolder::File& file = folder.files[position];
    bytes += file.model.source.bytes > 0 ? file.model.source.bytes
                                         : saved_size(file.model, {!file.data_file.empty(), file.data_file});
  }
  return bytes;
}

LanguageJudge::LanguageJudge(const ModelFolder& original, const Architecture& architecture, const Target& target,
                             const Context& context)
    : original_(original),
      architecture_(architecture),
      context_(context_for(target, context)),
      backend_(backend_for(target, context_)) {}

Tasks LanguageJudge::tasks() const {
  const Model& model = original_.main();
  return {
      {{.output = model.outputs()[architecture_.logits_of(model)].name, .kind = TaskKind::tokens, .is_first = true}}};
}

const Generator& LanguageJudge::reference() {
  // Each thread's heap would otherwise keep what it has freed, beside a whole model.
  trim_heap();
  return reference_ ? *reference_
                    : reference_.emplace(architecture_, original_, *backend_,
                                         LoadOptions{.is_input = true, .from_source = true});
}

Generator LanguageJudge::load(const ModelFolder& result) const {
  const std::vector<std::size_t> running = architecture_.running();
  for (std::size_t i = 0; i < result.files.size(); ++i) {
    require_valid(result.files[i].model, original_.files[i].model);
    if (std::ranges::count(running, i) == 0) backend_->load(result.files[i].model, {.as_saved = true});
  }
  return {architecture_, result, *backend_, {.as_saved = true}};
}

std::vector<Tensor> LanguageJudge::expected(const Sequence& sequence) const {
  return outputs_.find({&sequence, 0}).value_or(std::vector<Tensor>{});
}

Quality LanguageJudge::score(const Generator& candidate, std::span<Sequence> sequences, bool generates,
                             std::string_view stage) {
  const int workers = context_.workers();
  if (expected(sequences[0]).empty()) {
    const Generator& original = reference();
    complete_sequences(sequences, original, context_);
    for_each_task(sequences.size(), workers, "running the float model", context_.monitor(), [&](std::size_t i) {
      const Sequence& sequence = sequences[i];
      within(sequence.name, [&] {
        const Ints own = sequence.target.empty()
                             ? Ints(sequence.tokens.begin() + std::ssize(prompt_of(sequence)), sequence.tokens.end())
                             : own_text(original, sequence);
        outputs_.keep({&sequence, 0}, {read_through(original, sequence), Tensor::list(own)});
      });
    });
  }
  std::vector<BatchScore> scores(sequences.size());
  for_each_task(sequences.size(), workers, stage, context_.monitor(), [&](std::size_t i) {
    const std::vector<Tensor> wanted = expected(sequences[i]);
    scores[i] = score_logits(wanted.at(0), read_through(candidate, sequences[i]), sequences[i]);
    if (!generates || !architecture_.encoder) return;
    const Ints text = to_vector<std::int64_t>(wanted[1]);
    scores[i].sums[{0, "error_rate"}] = {static_cast<double>(edit_distance(text, own_text(candidate, sequences[i]))),
                                         static_cast<double>(text.size())};
  });
  Quality quality = quality_of(std::move(scores), tasks());
  // Softmax ignores what all logits share, so their SQNR says little.
  for (MetricValue& own : quality.metrics)
    own.floor = own.metric == "kl" ? std::optional(language_kl_floor) : std::nullopt;
  return quality;
}

void LanguageJudge::time(Verdict& verdict, const Generator& candidate, std::span<Sequence> sequences) {
  const std::array models{&reference(), &candidate};
  complete_sequences(sequences, *models[0], context_);
  const std::array runs{runs_to_time(*models[0], sequences), runs_to_time(candidate, sequences)};
  verdict.speed = best_speed(models, {runs[0].decoding, runs[1].decoding}, runs[0].count, context_.monitor());
  verdict.prefill = best_speed(models, {runs[0].prefill, runs[1].prefill}, architecture_.encoder ? runs[0].count : 1,
                               context_.monitor());
  verdict.timed_unit = architecture_.encoder ? "text" : "token";
}

std::optional<std::uint64_t> LanguageJudge::memory_of(const Generator& model, const Sequence& sequence) const {
  std::vector<Call> calls;
  Decoding decoding = model.begin(sequence.source, &calls);
  model.advance(decoding, prompt_of(sequence));
  model.advance(decoding, std::span(sequence.tokens).subspan(sequence.prompt, 1));
  std::uint64_t bytes = 0;
  for (const std::size_t file : model.architecture().running()) {
    std::vector<Feeds> feeds;
    for (const Call& call : calls) {
      if (call.file == file) feeds.push_back(call.feeds);
    }
    const auto own = backend_->memory_of(model.folder().files[file].model, feeds);
    if (!own) return std::nullopt;
    bytes += *own;
  }
  return bytes;
}

std::vector<Generation> LanguageJudge::generations(const Generator& candidate, std::span<Sequence> sequences,
                                                   const Tokenizer& tokenizer) {
  constexpr std::size_t prompt_tokens = 16;
  constexpr std::int64_t shown_tokens = 20;
  const std::size_t count = std::min<std::size_t>(sequences.size(), 3);
  const std::array models{&reference(), &candidate};
  const auto sequence_of = [&](std::size_t shown) -> const Sequence& {
    return sequences[shown * sequences.size() / count];
  };
  std::vector<Ints> tokens(3 * count);
  for_each_task(tokens.size(), context_.workers(), "generating", context_.monitor(), [&](std::size_t i) {
    const Sequence& sequence = sequence_of(i / 3);
    const Ints prompt = prompt_of(sequence, prompt_tokens);
    if (i % 3 == 2) {
      tokens[i] = architecture_.hears || !architecture_.encoder ? prompt : to_vector<std::int64_t>(sequence.source);
    } else {
      tokens[i] = architecture_.encoder ? own_text(*models.at(i % 3), sequence)
                                        : models.at(i % 3)->generate({}, prompt, shown_tokens);
    }
  });
  const std::vector<std::string> texts = tokenizer.decode(tokens);
  std::vector<Generation> shown;
  for (std::size_t i = 0; i < count; ++i)
    shown.push_back({architecture_.hears ? sequence_of(i).name : texts[3 * i + 2], texts[3 * i], texts[3 * i + 1]});
  return shown;
}

Verdict LanguageJudge::verdict_on(const Generator& candidate, std::span<Sequence> sequences,
                                  const Tokenizer* tokenizer) {
  Verdict verdict{backend_->machine()};
  verdict.loaded = true;
  verdict.float_bytes = original_bytes();
  verdict.bytes = size_of(candidate.folder(), candidate.architecture());
  if (sequences.empty() || !tokenizer) return verdict;
  verdict.tasks = tasks();
  verdict.quality = score(candidate, sequences, true, "verifying");
  verdict.generations = generations(candidate, sequences, *tokenizer);
  if (!verdict.is_timed()) return verdict;
  time(verdict, candidate, sequences);
  const std::array models{&reference(), &candidate};
  std::array<std::optional<std::uint64_t>, 2> bytes;
  for_each_task(2, 1, "measuring memory", context_.monitor(),
                [&](std::size_t i) { bytes.at(i) = memory_of(*models.at(i), sequences[0]); });
  if (const auto& [before, after] = bytes; before && after) verdict.memory = {before, *after};
  return verdict;
}

}  // namespace bitwright
