#include <fmt/format.h>

#include "bitwright/core/embedded.h"
#include "bitwright/report/json.h"
#include "bitwright/report/numeric.h"
#include "bitwright/report/static_page.h"

namespace bitwright {
namespace {

/// `data` is JSON, in which a '<' can only be part of a string. Escaped, no name can end the script.
std::string page_of(std::string_view data, const std::optional<Diagnosis>& diagnosis = {}) {
  std::string escaped;
  for (const char c : data) escaped += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  const EmbeddedFiles files = page_files();
  const std::string script =
      fmt::format("{}{}{}", files.at("widgets.js"), files.at("plots.js"), files.at("sections.js"));
  return fmt::format(fmt::runtime(files.at("report.html")), fmt::arg("style", files.at("report.css")),
                     fmt::arg("tables", static_tables(json_parts::Json::parse(data))),
                     fmt::arg("figures", diagnosis ? sample_figures(*diagnosis) : ""), fmt::arg("data", escaped),
                     fmt::arg("script", script));
}

std::string explained_page(std::string_view result_json, const CompareResult& explanation) {
  return page_of(fmt::format(R"({{"quantize": {}, "compare": {}}})", result_json, to_json(explanation, true)),
                 explanation.diagnosis);
}

}  // namespace

std::string to_html(const CompareResult& result) {
  return page_of(fmt::format(R"({{"compare": {}}})", to_json(result, true)), result.diagnosis);
}

std::string to_html(const ShadowResult& result) { return page_of(fmt::format(R"({{"shadow": {}}})", to_json(result))); }

std::string to_html(const QuantizeResult& result, const CompareResult& explanation) {
  return explained_page(to_json(result), explanation);
}

std::string to_html(const TuneResult& result, const CompareResult& explanation) {
  return explained_page(to_json(result), explanation);
}

}  // namespace bitwright
