#include "bitwright/rewrite/schedule.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <ranges>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/core/text.h"
#include "bitwright/rewrite/passes.h"

namespace bitwright {
namespace {

bool lists(const std::vector<std::string>& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

bool is_in_group(const Pass& pass, const std::string& group) {
  return lists(pass.groups, "all") || lists(pass.groups, group);
}

/// Who wants a pass on or off, in rising priority.
enum class Voice : std::uint8_t { group, target, user };

class Scheduler {
 public:
  explicit Scheduler(const std::vector<Pass>& custom) : passes_(builtin_passes()) {
    for (const Pass& pass : custom) {
      if (pass.name.empty() || pass.name == "all" || std::ranges::count(passes_, pass.name, &Pass::name) > 0)
        fail("the name '{}' of your rewrite is taken; give it another", pass.name);
      passes_.push_back(pass);
    }
    wishes_.resize(passes_.size());
    earlier_.resize(passes_.size());
  }

  std::size_t find(const RewriteName& wanted) const {
    const auto found = std::ranges::find(passes_, wanted.name, &Pass::name);
    if (found != passes_.end()) return found - passes_.begin();
    const auto names = transformed(passes_, &Pass::name);
    fail("{}: there is no rewrite '{}'; the nearest are {}, and 'bitwright rewrites' lists them all", wanted.place,
         wanted.name, quoted_list(nearest(wanted.name, names, 3)));
  }

  const Pass& operator[](std::size_t index) const { return passes_[index]; }

  void choose(const TargetRewrites& target, const RewriteOptions& options) {
    for (std::size_t i = 0; i < passes_.size(); ++i) wishes_[i].on = is_in_group(passes_[i], target.group);
    obey(target.enable, target.disable, Voice::target);
    const auto placed = [](const std::vector<std::string>& names, const char* place) {
      return transformed(names, [&](const std::string& name) { return RewriteName{name, place}; });
    };
    obey(placed(options.enable, "--enable"), placed(options.disable, "--disable"), Voice::user);
    for (std::size_t i = 0; i < passes_.size(); ++i) {
      for (const std::string& name : passes_[i].excludes) settle_rivals(i, find({name, own_place(i)}));
    }
  }

  std::vector<ScheduledPass> order(const TargetRewrites& target) {
    for (std::size_t i = 0; i < passes_.size(); ++i) {
      for (const std::string& name : passes_[i].before)
        constrain({passes_[i].name, own_place(i)}, {name, own_place(i)}, "");
      for (const std::string& name : passes_[i].after)
        constrain({name, own_place(i)}, {passes_[i].name, own_place(i)}, "");
      for (std::size_t j = 0; j < passes_.size(); ++j) {
        if (passes_[i].records_only && !passes_[j].records_only) earlier_[i].emplace(j, "");
      }
    }
    for (const auto& [first, second] : target.order) constrain(first, second, second.place);
    for (std::size_t i = 0; i < passes_.size(); ++i) visit(i);
    return std::move(ordered_);
  }

 private:
  struct Wish {
    bool on = false;
    Voice voice = Voice::group;
    std::string place;
  };

  std::string own_place(std::size_t index) const { return fmt::format("the rewrite '{}'", passes_[index].name); }

  void obey(const std::vector<RewriteName>& enable, const std::vector<RewriteName>& disable, Voice voice) {
    if (std::ranges::count(disable, "all", &RewriteName::name) > 0) std::ranges::fill(wishes_, Wish{});
    for (const RewriteName& rewrite : disable) {
      if (rewrite.name != "all") wishes_[find(rewrite)] = {false, voice, rewrite.place};
    }
    for (const RewriteName& rewrite : enable) {
      Wish& wish = wishes_[find(rewrite)];
      if (!wish.on && wish.voice == voice)
        fail("{}: '{}' is both enabled and disabled; keep one", rewrite.place, rewrite.name);
      wish = {true, voice, rewrite.place};
    }
  }

  void settle_rivals(std::size_t a, std::size_t b) {
    if (!wishes_[a].on || !wishes_[b].on) return;
    if (wishes_[a].voice == wishes_[b].voice) {
      fail("{}: '{}' and '{}' undo each other; keep one", wishes_[a].place.empty() ? own_place(a) : wishes_[a].place,
           passes_[a].name, passes_[b].name);
    }
    wishes_[wishes_[a].voice < wishes_[b].voice ? a : b].on = false;
  }

  /// `place` is where the target says so; empty if a pass does.
  void constrain(const RewriteName& first, const RewriteName& second, const std::string& place) {
    if (first.name != "*" && second.name != "*") {
      earlier_[find(second)][find(first)] = place;
      return;
    }
    const bool leads = second.name == "*";
    const std::size_t own = find(leads ? first : second);
    for (std::size_t other = 0; other < passes_.size(); ++other) {
      const Pass& pass = passes_[other];
      if (other == own || pass.records_only != passes_[own].records_only ||
          lists(leads ? pass.before : pass.after, "*"))
        continue;
      earlier_[leads ? other : own].emplace(leads ? own : other, place);
    }
  }

  [[noreturn]] void refuse_cycle(std::size_t again) const {
    std::vector<std::string> names{fmt::format("'{}'", passes_[again].name)};
    std::string place = "the rewrites";
    std::size_t first = again;
    for (const std::size_t next : path_ | std::views::reverse) {
      names.push_back(fmt::format("'{}'", passes_[next].name));
      if (const std::string& given = earlier_[next].at(first); !given.empty()) place = given;
      if (next == again) break;
      first = next;
    }
    fail("{}: the order has a cycle, {}; remove one of these constraints", place, fmt::join(names, " before "));
  }

  void visit(std::size_t index) {
    if (placed_.contains(index)) return;
    if (std::ranges::count(path_, index) > 0) refuse_cycle(index);
    path_.push_back(index);
    for (const auto& [first, place] : earlier_[index]) visit(first);
    path_.pop_back();
    placed_.insert(index);
    ordered_.push_back({passes_[index], wishes_[index].on});
  }

  std::vector<Pass> passes_;
  std::vector<Wish> wishes_;
  /// For each pass: those that must precede it, and where the target says so.
  std::vector<std::map<std::size_t, std::string>> earlier_;
  std::vector<std::size_t> path_;
  std::set<std::size_t> placed_;
  std::vector<ScheduledPass> ordered_;
};

}  // namespace

std::vector<ScheduledPass> schedule(const TargetRewrites& target, const RewriteOptions& options) {
  Scheduler scheduler(options.custom);
  scheduler.choose(target, options);
  return scheduler.order(target);
}

std::vector<Pass> enabled_passes(const TargetRewrites& target, const RewriteOptions& options) {
  std::vector<Pass> passes;
  for (ScheduledPass& scheduled : schedule(target, options)) {
    if (scheduled.enabled && scheduled.pass.revision <= options.revision) passes.push_back(std::move(scheduled.pass));
  }
  return passes;
}

std::vector<Pass> passes_named(const std::vector<std::string>& names) {
  const Scheduler all({});
  return transformed(names, [&](const std::string& name) { return all[all.find({name, "the plan"})]; });
}

std::string identity_of_run(const TargetRewrites& target, const RewriteOptions& options) {
  const bool alone = lists(options.disable, "all");
  std::vector<std::string> entries;
  if (!alone) entries.push_back(target.group);
  for (const auto& [pass, enabled] : schedule(target, options)) {
    const bool is_custom = std::ranges::count(options.custom, pass.name, &Pass::name) > 0;
    if (enabled != (!alone && !is_custom && is_in_group(pass, target.group)))
      entries.push_back((enabled ? "" : "-") + pass.name);
  }
  return fmt::format("{}", fmt::join(entries, " "));
}

}  // namespace bitwright
