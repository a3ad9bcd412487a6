#include "bitwright/data/tokenizer.h"

#include "bitwright/core/embedded.h"
#include "bitwright/core/json.h"
#include "bitwright/core/process.h"
#include "bitwright/onnx/model_folder.h"

namespace bitwright {
namespace {

nlohmann::json ask_tokenizers(const std::string& python, const Path& tokenizer, const nlohmann::json& wishes) {
  constexpr std::string_view script = "tokenize_texts.py";
  const TemporaryFolder folder;
  const Path& place = folder.path();
  nlohmann::json request{
      {"encode", nlohmann::json::array()}, {"decode", nlohmann::json::array()}, {"special", true}, {"most_tokens", 0}};
  request.update(wishes);
  StagedFiles files;
  files.add(place / script, {script_files().at(script)});
  files.add(place / "request", {request.dump()});
  files.commit(false);
  const bool has_run =
      run_program({python, place / script, tokenizer, place / "request", place / "answer"}, "/dev/null");
  auto answer = has_run ? nlohmann::json::parse(map_file(place / "answer").view) : nlohmann::json();
  if (!has_run || answer.contains("missing")) {
    fail(
        "text needs Hugging Face's tokenizers, which '{}' cannot run; install it with \"pip install "
        "'bitwright[text]'\", "
        "or name a Python that has it in BITWRIGHT_PYTHON",
        python);
  }
  if (answer.contains("error"))
    fail("'{}' does not work as a tokenizer ({}); give the model's tokenizer.json", tokenizer.string(),
         answer.at("error").get<std::string>());
  return answer;
}

}  // namespace

Tokenizer::Tokenizer(const Model& model, const DataOptions& options)
    : file_(options.tokenizer.empty() ? file_beside(model, "tokenizer.json") : options.tokenizer),
      python_(find_python(options.python)) {
  if (std::error_code ignored; std::filesystem::is_directory(file_, ignored)) file_ /= "tokenizer.json";
  if (file_.empty())
    fail("there is no tokenizer.json beside {}; put it there, or name it with --tokenizer", model.source.name);
}

std::vector<Tokens> Tokenizer::encode(std::span<const TextSample> texts, bool adds_special_tokens,
                                      std::int64_t most_tokens) const {
  const nlohmann::json wishes{{"encode", std::vector(texts.begin(), texts.end())},
                              {"special", adds_special_tokens},
                              {"most_tokens", most_tokens}};
  return transformed(ask_tokenizers(python_, file_, wishes).at("encoded"),
                     [](const nlohmann::json& each) { return Tokens{each.at(0), each.at(1)}; });
}

std::vector<std::string> Tokenizer::decode(std::span<const Ints> sequences) const {
  nlohmann::json wishes;
  wishes["decode"] = std::vector(sequences.begin(), sequences.end());
  return ask_tokenizers(python_, file_, wishes).at("decoded");
}

}  // namespace bitwright
