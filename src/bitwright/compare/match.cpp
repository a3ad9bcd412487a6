#include "bitwright/compare/match.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>
#include <unordered_map>

#include "bitwright/core/error.h"
#include "bitwright/core/metrics.h"
#include "bitwright/graph/operators.h"

namespace bitwright {
namespace {

/// Units count from 0. The inputs and outputs of graphs are negative, and the same in both models.
using End = int;
using Ends = std::vector<End>;
constexpr End unpaired = std::numeric_limits<End>::max();

void unite(Ends& ends, const Ends& more) {
  ends.insert(ends.end(), more.begin(), more.end());
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
}

struct Vertex {
  /// Its kind, and the shapes of its weights.
  std::string signature;
  /// A few of its weights.
  std::vector<float> sketch;
  /// For a unit without weights: its axes, pads and indices, and a few of its other constants.
  std::string form;
  std::vector<float> constants;
  /// Importing puts a Relu wherever a quantizer could have stood in for one, so others look through a clamp.
  bool is_clamp = false;
  /// The nearest units on either side, through whatever is unmatchable.
  Ends sources;
  Ends readers;
  End partner = unpaired;
};

void add_sample(std::vector<float>& sketch, const Tensor& tensor) {
  constexpr std::size_t most_values = 128;
  // A prime step does not keep to one tap or one channel.
  constexpr std::size_t step = 1'000'003;
  const auto values = tensor.values<float>();
  for (std::size_t i = 0; i < std::min(most_values, values.size()); ++i)
    sketch.push_back(values[i * step % values.size()]);
}

bool are_close(const std::vector<float>& a, const std::vector<float>& b) {
  constexpr double least_db = 15;
  if (a.size() != b.size()) return false;
  ErrorSums sums;
  sums.add(a, b);
  return sums.sqnr_db() >= least_db;
}

void describe_form(Vertex& vertex, const Model& model, const Node& node) {
  vertex.is_clamp = clamp_bounds(model, node).has_value();
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* number = std::get_if<std::int64_t>(&attribute)) vertex.form += fmt::format("{}={} ", name, *number);
    if (const auto* list = std::get_if<Ints>(&attribute)) vertex.form += fmt::format("{}={} ", name, to_string(*list));
  }
  for (const ValueId input : node.inputs) {
    const Tensor* constant = model.constant(input);
    if (!constant || vertex.is_clamp) continue;
    if (is_float(constant->type())) {
      add_sample(vertex.constants, single_precision(*constant));
      vertex.form += to_string(constant->shape());
    } else {
      vertex.form += constant->bytes().substr(0, 256);
    }
  }
}

class Side {
 public:
  /// `reference` gives the order of the ports.
  Side(const Model& graph, const Model& reference, const MatchOptions& options, const WeightExtractors& extractors,
       const Context& context)
      : model(graph), units(find_units(graph, options)), vertices(units.all.size()) {
    for (std::size_t i = 0; i < vertices.size(); ++i)
      describe(vertices[i], units.all[i], extract_weights(model, units, units.all[i].base(), extractors, context));
    connect(reference);
  }

  const Ends& sources_of(ValueId id) const {
    static const Ends none;
    const auto found = sources_.find(id);
    return found == sources_.end() ? none : found->second;
  }

  /// A clamp that only importing added needs no counterpart.
  bool lacks_partner(std::size_t unit) const {
    return vertices[unit].partner == unpaired &&
           !(vertices[unit].is_clamp && model[units.all[unit].base()].origins.empty());
  }

  std::string describe(End unit) const {
    const Origin origin = origin_of(model, units.all[unit].base());
    const std::string& signature = vertices[unit].signature;
    return fmt::format("{} '{}'{}", origin.op, origin.name, signature.substr(signature.find('\n') + 1));
  }

  const Model& model;
  Units units;
  std::vector<Vertex> vertices;

 private:
  void describe(Vertex& vertex, const Unit& unit, const std::vector<Tensor>& weights) const {
    vertex.signature = fmt::format("{} {}\n", unit.kind, weights.empty() ? unit.inputs.size() : 0);
    if (weights.empty()) describe_form(vertex, model, model[unit.base()]);
    for (const Tensor& tensor : weights) {
      vertex.signature +=
          fmt::format(" {} {}", vertex.sketch.empty() ? "with weights" : "and", to_string(tensor.shape()));
      add_sample(vertex.sketch, tensor);
    }
  }

  void connect(const Model& reference) {
    const int ports = static_cast<int>(model.inputs().size() + model.outputs().size());
    for (const GraphId graph : model.graphs()) {
      End end = -ports;
      for (const Port& port : model[graph].inputs) sources_[port.value] = {--end};
    }
    End port = 0;
    for (const std::size_t index : port_order(reference.inputs(), model.inputs()))
      sources_[model.inputs()[index].value] = {--port};

    std::unordered_map<NodeId, End> owners;
    for (End unit = 0; unit < std::ssize(units.all); ++unit) {
      for (const NodeId id : units.all[unit].nodes) owners[id] = unit;
    }
    for (const NodeId id : model.nodes()) {
      if (!has(model[id], Trait::reads_shape)) visit(id, owners.contains(id) ? owners[id] : unpaired);
    }
    for (const std::size_t index : port_order(reference.outputs(), model.outputs()))
      add_reader(sources_of(model.outputs()[index].value), --port);
  }

  void visit(NodeId id, End unit) {
    Ends sources;
    for (const ValueId input : model.dependencies(id)) unite(sources, sources_of(input));
    const bool is_base = unit != unpaired && units.all[unit].base() == id;
    if (is_base) vertices[unit].sources = sources;
    if (is_base && vertices[unit].is_clamp) unit = unpaired;
    if (is_base && unit != unpaired) add_reader(sources, unit);
    for (const ValueId output : model[id].outputs) {
      if (output != ValueId::none) sources_[output] = unit == unpaired ? sources : Ends{unit};
    }
  }

  void add_reader(const Ends& sources, End reader) {
    for (const End source : sources) {
      if (source >= 0) vertices[source].readers.push_back(reader);
    }
  }

  std::unordered_map<ValueId, Ends> sources_;
};

class Pairing {
 public:
  Pairing(Side& a, Side& b) : a_(a), b_(b) {
    for (End unit = 0; unit < std::ssize(a.vertices); ++unit) groups_[a.vertices[unit].signature].first.push_back(unit);
    for (End unit = 0; unit < std::ssize(b.vertices); ++unit)
      groups_[b.vertices[unit].signature].second.push_back(unit);
  }

  void run() {
    for (const auto& [signature, group] : groups_) pair_by_weights(group.first, group.second);
    pair_by_neighbours();
    for (const auto& [signature, group] : groups_) pair_by_order(group.first, group.second);
    pair_by_neighbours();
  }

  /// In B's terms; `unpaired` for a unit that has no counterpart yet.
  Ends translated(Ends ends) const {
    for (End& end : ends) end = end < 0 ? end : a_.vertices[end].partner;
    std::ranges::sort(ends);
    return ends;
  }

 private:
  void pair(End a, End b) {
    a_.vertices[a].partner = b;
    b_.vertices[b].partner = a;
  }

  /// How many of their weights, forms and constants agree.
  std::ptrdiff_t likeness(End a, End b) const {
    const Vertex& first = a_.vertices[a];
    const Vertex& second = b_.vertices[b];
    return std::ranges::count(std::array{are_close(first.sketch, second.sketch), first.form == second.form,
                                         are_close(first.constants, second.constants)},
                              true);
  }

  /// 1 if B's `end` is the counterpart of one of A's `ends`, or could be; and otherwise -1.
  int fit(End end, const Ends& ends) const {
    const auto fits = [&](End a) {
      if (a < 0 || end < 0) return a == end;
      const Vertex& first = a_.vertices[a];
      const Vertex& second = b_.vertices[end];
      if (first.partner != unpaired || second.partner != unpaired) return first.partner == end;
      return first.signature == second.signature && are_close(first.constants, second.constants);
    };
    return std::ranges::any_of(ends, fits) ? 1 : -1;
  }

  /// Layers whose weights are alike within one model are left to their neighbours.
  void pair_by_weights(const Ends& first, const Ends& second) {
    if (first.empty() || a_.vertices[first[0]].sketch.empty()) return;
    std::map<End, Ends> suitors;
    for (const End a : first) {
      Ends close;
      for (auto b = second.begin(); b != second.end() && close.size() < 2; ++b) {
        if (are_close(a_.vertices[a].sketch, b_.vertices[*b].sketch)) close.push_back(*b);
      }
      if (close.size() == 1) suitors[close[0]].push_back(a);
    }
    for (const auto& [b, all] : suitors) {
      if (all.size() == 1) pair(all[0], b);
    }
  }

  /// Among the units with the same neighbours on one side, the most alike, and with the most on the other.
  bool pair_by(End a, Ends Vertex::* near, Ends Vertex::* far) {
    const Vertex& vertex = a_.vertices[a];
    if (vertex.partner != unpaired) return false;
    const Ends wanted = translated(vertex.*near);
    if (wanted.empty() || wanted.back() == unpaired) return false;
    const Ends& candidates =
        wanted.back() >= 0 && !vertex.is_clamp ? b_.vertices[wanted.back()].*far : groups_.at(vertex.signature).second;
    End best = unpaired;
    std::ptrdiff_t most = -1;
    for (const End b : candidates) {
      if (b < 0 || b_.vertices[b].partner != unpaired || b_.vertices[b].signature != vertex.signature ||
          !std::ranges::is_permutation(b_.vertices[b].*near, wanted))
        continue;
      std::ptrdiff_t score = likeness(a, b);
      for (const End end : b_.vertices[b].*far) score += fit(end, vertex.*far);
      if (score > most) best = b;
      most = std::max(most, score);
    }
    if (best != unpaired) pair(a, best);
    return best != unpaired;
  }

  void pair_by_neighbours() {
    const auto units = std::views::iota(End{0}, static_cast<End>(a_.vertices.size()));
    for (bool changed = true; changed;) {
      changed = false;
      for (const End a : units) changed |= pair_by(a, &Vertex::sources, &Vertex::readers);
      for (const End a : units | std::views::reverse) changed |= pair_by(a, &Vertex::readers, &Vertex::sources);
    }
  }

  void pair_by_order(Ends first, Ends second) {
    std::erase_if(first, [&](End a) { return a_.vertices[a].partner != unpaired || a_.vertices[a].sketch.empty(); });
    std::erase_if(second, [&](End b) { return b_.vertices[b].partner != unpaired; });
    for (std::size_t i = 0; i < first.size() && first.size() == second.size(); ++i) pair(first[i], second[i]);
  }

  Side& a_;
  Side& b_;
  std::map<std::string, std::pair<Ends, Ends>> groups_;
};

std::string first_unpaired(const Side& side, bool with_weights) {
  for (End unit = 0; unit < std::ssize(side.vertices); ++unit) {
    if (side.lacks_partner(unit) && (!with_weights || !side.vertices[unit].sketch.empty())) return side.describe(unit);
  }
  return "";
}

std::string first_difference(const Side& a, const Side& b, bool with_weights) {
  const std::string first = first_unpaired(a, with_weights);
  const std::string second = first_unpaired(b, with_weights);
  if (first.empty() && second.empty()) return "";
  return fmt::format("{} has {} where {} has {}", a.model.source.name, first.empty() ? "nothing" : first,
                     b.model.source.name, second.empty() ? "nothing" : second);
}

void require_related(const Side& a, const Side& b, bool has_pairs) {
  const auto has_weights = [](const Vertex& vertex) { return !vertex.sketch.empty(); };
  const auto layers =
      std::minmax({std::ranges::count_if(a.vertices, has_weights), std::ranges::count_if(b.vertices, has_weights)});
  const auto paired = std::ranges::count_if(
      a.vertices, [&](const Vertex& vertex) { return has_weights(vertex) && vertex.partner != unpaired; });
  if (has_pairs && 2 * paired >= layers.first && (paired > 0 || layers.second == 0)) return;
  const std::string difference = first_difference(a, b, layers.second > 0);
  if (difference.empty()) fail("neither model has an operator that is compared; name one with --related");
  fail("the models are not related: {}; give two forms of one model", difference);
}

std::vector<Origin> unmatched(const Side& side) {
  std::vector<Origin> origins;
  for (std::size_t i = 0; i < side.vertices.size(); ++i) {
    if (side.lacks_partner(i) && side.units.all[i].is_reported)
      origins.push_back(origin_of(side.model, side.units.all[i].base()));
  }
  return origins;
}

/// Whether B's Add or Mul has its operands the other way round.
bool has_swapped_inputs(const UnitPair& pair, const Side& a, const Side& b, const Pairing& pairing) {
  const Node& base = a.model[pair.a.base()];
  if ((!base.is("Add") && !base.is("Mul")) || pair.a.inputs.size() != 2 || pair.b.inputs.size() != 2) return false;
  const auto agree = [&](int x, int y) {
    return pairing.translated(a.sources_of(pair.a.inputs[x])) == b.sources_of(pair.b.inputs[y]);
  };
  return !agree(0, 0) && (agree(0, 1) || agree(1, 0));
}

std::vector<UnitPair> reported_pairs(const Side& a, const Side& b, const Pairing& pairing) {
  std::vector<UnitPair> pairs;
  std::unordered_map<End, std::size_t> positions;
  for (End unit = 0; unit < std::ssize(a.vertices); ++unit) {
    const Vertex& vertex = a.vertices[unit];
    if (vertex.partner == unpaired || !a.units.all[unit].is_reported) continue;
    positions[unit] = pairs.size();
    UnitPair& pair = pairs.emplace_back(a.units.all[unit], b.units.all[vertex.partner]);
    pair.has_one_form = vertex.form == b.vertices[vertex.partner].form;
    if (has_swapped_inputs(pair, a, b, pairing)) std::ranges::reverse(pair.b.inputs);
    for (const End source : vertex.sources) {
      if (positions.contains(source)) pairs[positions[source]].readers.push_back(positions[unit]);
    }
  }
  return pairs;
}

}  // namespace

Matching match(const Model& a, const Model& b, MatchOptions options, const WeightExtractors& extractors,
               const Context& context) {
  for (const auto& [op, extractor] : extractors) options.related.push_back({op});
  Side first(a, a, options, extractors, context);
  Side second(b, a, options, extractors, context);
  Pairing pairing(first, second);
  pairing.run();

  Matching matching{.pairs = reported_pairs(first, second, pairing),
                    .unmatched_a = unmatched(first),
                    .unmatched_b = unmatched(second)};
  if (const std::string difference = first_difference(first, second, false); options.strict && !difference.empty())
    fail("the models differ: {}; leave out --strict to compare the rest", difference);
  if (options.needs_pairs) require_related(first, second, !matching.pairs.empty());
  matching.units_a = std::move(first.units);
  matching.units_b = std::move(second.units);
  return matching;
}

}  // namespace bitwright
