#include <fmt/format.h>

#include "bitwright/core/embedded.h"
#include "bitwright/report/json.h"
#include "bitwright/report/tuning.h"

namespace bitwright {
namespace {

/// `data` is JSON, in which a '<' can only be part of a string. Escaped, no name can end the script.
std::string page_of(std::string_view data) {
  std::string escaped;
  for (const char c : data) escaped += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  const EmbeddedFiles files = page_files();
  return fmt::format(fmt::runtime(files.at("report.html")), fmt::arg("style", files.at("report.css")),
                     fmt::arg("data", escaped),
                     fmt::arg("script", fmt::format("{}{}", files.at("widgets.js"), files.at("sections.js"))));
}

void add_runs(std::map<std::string, Tensor>& tensors, const std::string& key, const std::vector<Tensor>& runs) {
  for (std::size_t run = 0; run < runs.size(); ++run) tensors[fmt::format("{}/{}", key, run)] = runs[run];
}

}  // namespace

std::string to_html(const CompareResult& result) {
  return page_of(fmt::format(R"({{"compare": {}}})", to_json(result, true)));
}

std::string to_html(const ShadowResult& result) { return page_of(fmt::format(R"({{"shadow": {}}})", to_json(result))); }

std::string to_html(const QuantizeResult& result, const CompareResult& explanation) {
  return page_of(fmt::format(R"({{"quantize": {}, "compare": {}}})", to_json(result), to_json(explanation, true)));
}

std::string to_html(const TuneResult& result, const CompareResult& explanation) {
  return page_of(fmt::format(R"({{"quantize": {}, "compare": {}}})", to_json(result), to_json(explanation, true)));
}

std::map<std::string, Tensor> kept_tensors(const CompareResult& result) {
  std::map<std::string, Tensor> tensors;
  for (std::size_t layer = 0; layer < result.layers.size(); ++layer) {
    for (const Track& track : result.layers[layer].tracks) {
      const std::string key =
          fmt::format("{}/{}.{}.{}", layer, to_string(track.kind), track.index_of_arg, track.index_within_arg);
      add_runs(tensors, key + "/a", track.a);
      add_runs(tensors, key + "/b", track.b);
    }
  }
  return tensors;
}

std::map<std::string, Tensor> kept_tensors(const ShadowResult& result) {
  std::map<std::string, Tensor> tensors;
  for (std::size_t layer = 0; layer < result.layers.size(); ++layer) {
    add_runs(tensors, fmt::format("{}/0", layer), result.layers[layer].float_outputs);
    std::size_t number = 0;
    for (const auto& candidate : result.layers[layer].candidates) {
      ++number;
      if (candidate) add_runs(tensors, fmt::format("{}/{}", layer, number), candidate->outputs);
    }
  }
  return tensors;
}

}  // namespace bitwright
