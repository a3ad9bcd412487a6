#include "bindings.h"

namespace bitwright::python {
namespace {

/// A node that a Python rewrite is looking at, and the change that it is making. Values and nodes go by their ids.
struct Site {
  /// Null once the rewrite has returned.
  const Model* model;
  NodeId anchor;
  Change change;
  int last_value = -1;

  const Model& graph() const {
    if (!model) fail("this node is used after its rewrite has returned; keep nothing of it");
    return *model;
  }

  ValueId known(int id) const {
    if (id < -1 || (std::cmp_greater_equal(id, graph().value_count()) && id > last_value))
      fail("this value belongs to another call of the rewrite; keep none");
    return static_cast<ValueId>(id);
  }

  int made(ValueId id) { return last_value = static_cast<int>(id); }
};

template <class Id>
std::vector<int> numbers(const std::vector<Id>& ids) {
  std::vector<int> all;
  for (const Id id : ids) all.push_back(static_cast<int>(id));
  return all;
}

nb::object describe_attribute(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& content) -> nb::object {
        if constexpr (std::is_same_v<T, Tensor>) {
          return pack(content);
        } else if constexpr (std::is_same_v<T, GraphId> || std::is_same_v<T, OpaqueAttribute>) {
          return nb::none();
        } else {
          return nb::cast(content);
        }
      },
      attribute);
}

nb::tuple describe_node(const Site& site, int id) {
  const Node& node = site.graph()[static_cast<NodeId>(id)];
  nb::dict attributes;
  for (const auto& [name, attribute] : node.attributes) attributes[to_python(name)] = describe_attribute(attribute);
  return nb::make_tuple(to_python(node.op), to_python(site.graph().label(static_cast<NodeId>(id))),
                        numbers(node.inputs), numbers(node.outputs), attributes);
}

nb::tuple describe_value(const Site& site, int id) {
  const Value& value = site.graph()[static_cast<ValueId>(id)];
  nb::list shape;
  for (const Dim& dim : value.type.dims.value_or(std::vector<Dim>{}))
    shape.append(dim.fixed() ? nb::object(nb::int_(dim.size)) : nb::none());
  return nb::make_tuple(to_python(value.name), value.type.dims ? nb::object(shape) : nb::none(),
                        static_cast<int>(value.producer), value.uses.size() + value.output_count);
}

Attribute to_attribute(nb::handle given) {
  if (nb::isinstance<nb::tuple>(given)) return unpack(given);
  if (nb::isinstance<nb::str>(given)) return nb::cast<std::string>(given);
  if (nb::isinstance<nb::int_>(given)) return nb::cast<std::int64_t>(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<float>(given);
  if (Ints whole; nb::try_cast(given, whole, false)) return whole;
  if (std::vector<float> floats; nb::try_cast(given, floats)) return floats;
  return nb::cast<std::vector<std::string>>(given);
}

/// Arrays are copied, as the model outlives the caller's.
Tensor owned(const Tensor& tensor) {
  return {tensor.type(), tensor.shape(), Bytes::adopt(std::string(tensor.bytes()))};
}

int add_node(Site& site, const std::string& op, const std::vector<int>& inputs, const nb::dict& attributes) {
  std::vector<ValueId> operands;
  for (const int id : inputs) operands.push_back(site.known(id));
  Attributes converted;
  for (const auto& [name, content] : attributes) {
    Attribute& attribute = converted[nb::cast<std::string>(name)] = to_attribute(content);
    if (auto* tensor = std::get_if<Tensor>(&attribute)) *tensor = owned(*tensor);
  }
  return site.made(
      site.change.add(op, operands, converted, site.change.additions().empty() ? site.anchor : NodeId::none));
}

/// `function` returns nothing, a reason for declining, or the value that replaces the node's output.
Rewrite call(nb::handle function, const Rewriter& rewriter, NodeId id) {
  const nb::gil_scoped_acquire acquire;
  const Model& model = rewriter.model();
  const nb::object held = nb::cast(Site{&model, id, Change(model)});
  const auto expire = [](Site* site) { site->model = nullptr; };
  const std::unique_ptr<Site, decltype(expire)> site(nb::cast<Site*>(held), expire);
  const nb::object answer = function(held, static_cast<int>(id));
  if (answer.is_none()) return no_match;
  if (nb::isinstance<nb::str>(answer)) return Decline{nb::cast<std::string>(answer)};
  if (site->change.additions().empty()) site->change.absorb(id);
  site->change.replace(model[id].output(), site->known(nb::cast<int>(answer)));
  return site->change;
}

using Names = const std::vector<std::string>&;

void add_custom(Settings& settings, const std::string& name, const std::string& description, Names ops, Names before,
                Names after, nb::handle function) {
  settings.quantizing.rewrites.custom.push_back(
      {.name = name,
       .description = description,
       .run = at_each(ops, [function](const Rewriter& rewriter, NodeId id) { return call(function, rewriter, id); }),
       .before = before,
       .after = after});
}

}  // namespace

void bind_rewrites(const nb::module_& module, nb::class_<Settings>& settings) {
  nb::class_<Site>(module, "Site")
      .def("node", describe_node)
      .def("value", describe_value)
      .def("constant",
           [](const Site& site, int id) {
             const Tensor* tensor = site.graph().constant(static_cast<ValueId>(id));
             return tensor ? std::optional(pack(*tensor)) : std::nullopt;
           })
      .def("add", add_node)
      .def("add_constant", [](Site& site, nb::handle packed) {
        return site.made(
            site.change.add_constant(site.graph().label(site.anchor) + "_constant", owned(unpack(packed))));
      });

  // The package keeps each function alive for as long as its job runs.
  settings.def("add_rewrite", add_custom);
}

}  // namespace bitwright::python
