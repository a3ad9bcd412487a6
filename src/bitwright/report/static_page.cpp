#include "bitwright/report/static_page.h"

#include <fmt/ranges.h>
#include <yaml-cpp/binary.h>

#include <algorithm>
#include <cmath>

#include "bitwright/core/text.h"

namespace bitwright {
namespace {

using json_parts::Json;

std::string html_text(std::string_view text) {
  // The JSON library replaces what is not UTF-8.
  const std::string valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string escaped;
  for (const char c : valid)
    escaped +=
        std::string_view("<>&\"'").find(c) == std::string_view::npos ? std::string(1, c) : fmt::format("&#{};", int{c});
  return escaped;
}

std::string cell_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::format("{:.4g}", value.get<double>());
  if (!value.is_structured()) return value.is_null() ? "" : value.dump();
  std::vector<std::string> parts;
  for (const auto& [key, part] : value.items()) {
    if (!part.is_null()) parts.push_back((value.is_object() ? key + " " : "") + cell_text(part));
  }
  return fmt::to_string(fmt::join(parts, value.is_object() ? ", " : "; "));
}

/// `rows` is a list of objects, or one. The headings are the fields of the JSON, which the manual explains.
std::string html_table(std::string_view title, const Json& rows, std::string_view fields) {
  if (rows.empty()) return "";
  const std::vector<std::string> columns = split(fields, ' ');
  std::string html = fmt::format("<h2>{}</h2>\n<div class=\"scroll\"><table>\n<tr><th>{}</th></tr>\n", title,
                                 fmt::join(columns, "</th><th>"));
  for (const Json& row : rows.is_array() ? rows : Json::array({rows})) {
    const auto cells =
        transformed(columns, [&](const std::string& field) { return html_text(cell_text(row.value(field, Json()))); });
    html += fmt::format("<tr><td>{}</td></tr>\n", fmt::join(cells, "</td><td>"));
  }
  return html + "</table></div>\n";
}

std::string picture_html(const SampleView& view, std::string_view colour) {
  if (view.picture.empty()) return "";
  std::string boxes;
  for (const Detection& box : view.boxes) {
    const auto [left, top, right, bottom] = box.corners;
    boxes += fmt::format(
        R"(<rect class="{}" x="{:.1f}%" y="{:.1f}%" width="{:.1f}%" height="{:.1f}%"><title>class {}, {:.2f}</title></rect>)",
        colour, 100 * left, 100 * top, 100 * (right - left), 100 * (bottom - top), box.label, box.score);
  }
  return fmt::format(
      R"(<div class="picture"><img alt="" src="data:image/png;base64,{}"><svg>{}</svg></div>)",
      YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(view.picture.data()), view.picture.size()), boxes);
}

constexpr auto view_names = std::to_array<std::string_view>({"Float", "Quantized"});
constexpr auto view_colours = std::to_array<std::string_view>({"total", "local"});

std::string signals_html(const std::array<SampleView, 2>& views) {
  if (views[0].signal.size() < 2) return "";
  const auto [low, high] = std::ranges::minmax(views[0].signal);
  std::string lines;
  for (const std::size_t side : {0, 1}) {
    std::string points;
    for (std::size_t i = 0; const float value : views.at(side).signal) {
      const double height = high > low ? (value - low) / (high - low) : 0.5;
      points += fmt::format("{:.1f},{:.1f} ",
                            1000.0 * static_cast<double>(i++) / static_cast<double>(views[0].signal.size() - 1),
                            std::isnan(height) ? 0 : std::clamp(125 - 110 * height, 0.0, 140.0));
    }
    lines += fmt::format(R"(<polyline class="{}" points="{}"/>)", view_colours.at(side), points);
  }
  return fmt::format(
      R"(<svg viewBox="0 0 1000 140" role="img" aria-label="The two signals">{}</svg><p><span class="total">Float</span> and )"
      R"(<span class="local">quantized</span>, from {:.3g} to {:.3g}</p>)",
      lines, low, high);
}

}  // namespace

std::string static_tables(const Json& data) {
  const auto at = [&](const std::string& path) { return data.value(Json::json_pointer(path), Json()); };
  const std::string main = data.contains("quantize") ? "/quantize" : "/compare";
  std::string html = "<h1>Bitwright report</h1>\n";
  for (const auto& [job, result] : data.items()) {
    for (const Json& warning : result.at("warnings"))
      html += fmt::format("<p class=\"warning\">{}</p>\n", html_text(cell_text(warning)));
  }
  html += html_table("Verdict", at(main + "/verdict/metrics"), "output task metric value low high float_value floor");
  html += html_table("Speed and size", at(main + "/verdict"),
                     "speedup ms float_ms prefill_speedup size_ratio bytes memory_mb float_memory_mb samples held_out "
                     "state_kept");
  html += html_table("Generations", at(main + "/verdict/generations"), "prompt float_text text");
  html += html_table("Goals", at("/quantize/goals"), "goal output bound value low high sure");
  html += html_table("Frontier", at("/quantize/frontier"), "score cost speedup size_ratio layers meets_goal chosen");
  html +=
      html_table("What hurts most", at("/compare/diagnosis/findings"), "name cause output_sqnr_db evidence remedies");
  if (const Json cure = at("/compare/diagnosis/cure"); !cure.is_null()) {
    html += html_table("Cure", at("/compare/diagnosis"), "cure_gain_db cure_speed");
    html += fmt::format("<pre>{}</pre><pre>{}</pre>\n", html_text(cell_text(cure)),
                        html_text(cell_text(at("/compare/diagnosis/cure_command"))));
  }
  html += html_table("Error by layer", at("/compare/layers"), "name op precision weight_sqnr_db local_sqnr_db sqnr_db");
  html += html_table("Time by kernel, original", at("/compare/times_a"), "kernel calls ms");
  html += html_table("Time by kernel, quantized", at("/compare/times_b"), "kernel calls ms");
  html += html_table("Worst samples", at("/compare/diagnosis/worst_samples"), "index source sqnr_db share");
  html += html_table("Not matched in the first model", at("/compare/unmatched_a"), "name op");
  html += html_table("Not matched in the second model", at("/compare/unmatched_b"), "name op");
  html += html_table("Why each layer is as it is", at("/quantize/layers"), "name op precision reason");
  return html + html_table("Candidates", at("/shadow/layers"), "name op best candidates");
}

std::string sample_figures(const Diagnosis& diagnosis) {
  std::string html;
  for (const WorstSample& sample : diagnosis.worst_samples) {
    std::string sides;
    for (const std::size_t side : {0, 1}) {
      const SampleView& view = sample.views.at(side);
      if (view.picture.empty() && sample.views[0].text.empty() && sample.views[1].text.empty()) continue;
      sides += fmt::format(R"(<div><span class="{}">{}</span> <code>{}</code>{}</div>)", view_colours.at(side),
                           view_names.at(side), html_text(view.text), picture_html(view, view_colours.at(side)));
    }
    const std::string signals = signals_html(sample.views);
    if (!sides.empty() || !signals.empty())
      html += fmt::format("<figure class=\"card\"><h3>Batch {}, {}</h3><div class=\"sides\">{}</div>{}</figure>\n",
                          sample.index, html_text(sample.source), sides, signals);
  }
  return html;
}

}  // namespace bitwright
