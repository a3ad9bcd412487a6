#include <fmt/format.h>

#include "bitwright/report/json.h"
#include "bitwright/report/json_parts.h"
#include "bitwright/report/table.h"
#include "bitwright/report/terminal.h"

namespace bitwright {
namespace {

using namespace json_parts;

std::string frontier_text(const TuneResult& result) {
  const bool is_in_db = result.goals.empty() ? result.aim == Aim::error && !result.frontier.empty() &&
                                                   result.frontier[0].trial.sqnr_db == result.frontier[0].score
                                             : result.goals[0].goal.kind == Goal::Kind::min_sqnr;
  std::vector<Row> rows{{"", is_in_db ? "SQNR, dB" : "score", to_string(result.frontier_cost), "layers", ""}};
  for (const FrontierPoint& point : result.frontier) {
    rows.push_back({std::to_string(rows.size()),
                    is_in_db && point.score >= exact_db ? "exact" : fmt::format("{:.5g}", point.score),
                    fmt::format("{:.3f}", point.cost), census_text(point.trial.layers),
                    point.meets_goal && !point.is_chosen ? "meets the goal" : point.trial.outcome});
  }
  return table("Frontier, on the samples of the search; costs are shares of float's", rows);
}

std::string group_search_text(const GroupReport& report) {
  std::vector<Row> pareto;
  for (const GroupEntry& entry : report.search.pareto) {
    pareto.push_back({to_string(report.groups.at(entry.group)), to_string(entry.candidate),
                      fmt::format("{:.5g}", entry.score), fmt::format("{:.3f} of the bit-ops", entry.bit_ops)});
  }
  std::vector<Row> converts;
  for (const ConvertTrial& trial : report.converts) {
    converts.push_back({percent(trial.share), fmt::format("cost {:.5g}", trial.convert_cost),
                        fmt::format("{:.5g}", trial.score), fmt::format("{:.3f} of the bit-ops", trial.bit_ops)});
  }
  return paragraphs({table("Pareto list, from a baseline of " + to_string(report.search.baseline), pareto),
                     table("Fewer converts", converts)});
}

Json goal_json(const GoalResult& goal) {
  return {{"goal", name_of(goal.goal)},
          {"output", or_null(goal.goal.output)},
          {"bound", goal.goal.value},
          {"value", goal.value},
          {"low", goal.interval ? Json(goal.interval->first) : Json()},
          {"high", goal.interval ? Json(goal.interval->second) : Json()},
          {"sure", goal.is_sure()}};
}

Json point_json(const FrontierPoint& point) {
  const Json trial = trial_json(point.trial);
  Json json{
      {"score", point.score}, {"cost", point.cost}, {"meets_goal", point.meets_goal}, {"chosen", point.is_chosen}};
  for (const char* field : {"sqnr_db", "speedup", "size_ratio", "layers"}) json[field] = trial[field];
  json["config"] = to_string(point.config);
  return json;
}

Json group_search_json(const GroupReport& report) {
  const auto entry_json = [](const GroupEntry& entry) {
    return Json{{"group", entry.group},
                {"candidate", to_string(entry.candidate)},
                {"score", entry.score},
                {"bitops", entry.bit_ops}};
  };
  const auto names = [](const std::vector<Widths>& list) {
    return list_of(list, [](const Widths& each) { return to_string(each); });
  };
  return {{"groups", list_of(report.groups, group_json)},
          {"candidates", list_of(report.candidates, names)},
          {"baseline", report.search.chosen.empty() ? Json() : Json(to_string(report.search.baseline))},
          {"chosen", names(report.search.chosen)},
          {"sensitivity", list_of(report.search.sensitivities, entry_json)},
          {"pareto", list_of(report.search.pareto, entry_json)},
          {"converts", list_of(report.converts, [](const ConvertTrial& trial) {
             return Json{{"share", trial.share},
                         {"convert_cost", trial.convert_cost},
                         {"bitops", trial.bit_ops},
                         {"score", trial.score},
                         {"config", to_string(trial.config)}};
           })}};
}

}  // namespace

std::string to_text(const TuneResult& result) {
  QuantizeResult rest = static_cast<const QuantizeResult&>(result);
  rest.trials.clear();
  auto rows = transformed(result.goals, [](const GoalResult& goal) { return Row{to_string(goal)}; });
  for (const std::string& shortfall : std::span(result.shortfalls).last(result.other_shortfalls))
    rows.push_back({shortfall});
  return paragraphs({result.by_group ? group_search_text(*result.by_group) : "", frontier_text(result), to_text(rest),
                     table(result.goal_met ? "Goal met; ranges are at 95% confidence" : "Goal missed", rows)});
}

std::string to_json(const TuneResult& result) {
  Json json{{"goal_met", result.goal_met},
            {"goals", list_of(result.goals, goal_json)},
            {"shortfalls", result.shortfalls},
            {"minimize", to_string(result.aim)},
            {"search", to_string(result.search)},
            {"stopped_by", or_null(result.stopped_by)},
            {"resumed", result.resumed},
            {"frontier", list_of(result.frontier, point_json)},
            {"frontier_cost", to_string(result.frontier_cost)},
            {"by_group", result.by_group ? group_search_json(*result.by_group) : Json()}};
  json.update(quantize_json(result));
  return document(json);
}

}  // namespace bitwright
