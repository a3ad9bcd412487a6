#include <re2/re2.h>

#include <algorithm>

#include "bitwright/backend/fixed_shapes.h"
#include "bitwright/backend/openvino/compiled_model.h"
#include "bitwright/core/platform.h"
#include "bitwright/graph/operators.h"

namespace bitwright::openvino {
namespace {

/// A failure is the user's to mend if the model is theirs, and else a refusal.
template <class Call>
std::invoke_result_t<Call> blaming(const LoadOptions& options, const std::string& model, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    if (!options.is_input) throw Refused(fmt::format("OpenVINO refuses the result: {}", error.what()));
    fail("{}: OpenVINO cannot run it ({}); export it again, or choose another --target", model, error.what());
  }
}

class OpenVinoExecutable : public Executable {
 public:
  OpenVinoExecutable(const Library& library, const Model& model, const LoadOptions& options)
      : options_(options),
        name_(model.source.name),
        model_(blaming(options, name_, [&] { return CompiledModel(library, model, options.profiles); })) {}

  std::vector<Tensor> run(const Feeds& feeds) const override {
    return blaming(options_, name_, [&] { return model_.run(feeds); });
  }
  double time(const Feeds& feeds) const override {
    return blaming(options_, name_, [&] { return model_.time(feeds); });
  }
  /// OpenVINO gives only the mean of all runs.
  Profile end_profile() const override {
    std::vector<KernelRun> run;
    for (const CompiledModel::Kernel& kernel : model_.kernels()) {
      if (kernel.seconds > 0)
        run.push_back({kernel.name, kernel.op == "FakeQuantize" ? "QuantizeLinear" : kernel.op, kernel.seconds});
    }
    return {run};
  }

 private:
  LoadOptions options_;
  std::string name_;
  CompiledModel model_;
};

/// A fused kernel takes the name of any of its nodes, so each node is named after the product that it follows.
Model named_after_products(Model model) {
  std::map<NodeId, NodeId> products;
  for (const NodeId id : model.nodes()) {
    NodeId& own = products[id] = has(model[id], Trait::product) ? id : NodeId::none;
    for (const ValueId input : model[id].inputs) {
      const auto known = input == ValueId::none ? products.end() : products.find(model[input].producer);
      // Of two products that meet in a sum, the later one takes it in.
      if (own != id && known != products.end() && known->second != NodeId::none)
        own = own == NodeId::none ? known->second : std::max(own, known->second);
    }
    const std::string tag = own == NodeId::none ? "" : fmt::format("@{}@", static_cast<int>(own));
    model.set_name(id, fmt::format("{}n{}", tag, static_cast<int>(id)));
    for (const ValueId output : model[id].outputs) {
      if (output != ValueId::none) model.set_name(output, fmt::format("{}v{}", tag, static_cast<int>(output)));
    }
  }
  return model;
}

class OpenVinoBackend : public Backend {
 public:
  explicit OpenVinoBackend(const Library& library) : library_(library) {}

  Machine machine() const override {
    return {.runtime = library_.version(), .provider = "cpu", .cpu = cpu_name(), .backend = "openvino"};
  }

  std::shared_ptr<Executable> load(const Model& model, const LoadOptions& options) const override {
    return shapes_.load(model, [this, options](const Model& own) {
      return std::make_shared<OpenVinoExecutable>(library_, own, options);
    });
  }

  /// The other operators cost little in float, and OpenVINO chooses for itself how it runs them.
  std::optional<Audit> audit(const Lowered& lowered) const override {
    static const RE2 tag(R"(@(\d+)@)");
    static const RE2 product("[Cc]onvolution|FullyConnected|MatMul");
    Audit found;
    if (lowered.fused_away.empty()) return found;
    const Model model = named_after_products(with_input_shapes(lowered.model, shapes_.latest()));
    const CompiledModel compiled = blaming({}, "", [&] { return CompiledModel(library_, model, true); });
    for (const CompiledModel::Kernel& kernel : compiled.kernels()) {
      if (!kernel.is_float || !RE2::PartialMatch(kernel.op, product)) continue;
      int id = -1;
      // Outputs keep their names.
      const auto port = std::ranges::find_if(model.outputs(), [&](const Port& own) {
        return kernel.name == own.name || kernel.name.starts_with(own.name + "/");
      });
      RE2::PartialMatch(port == model.outputs().end() ? kernel.name : model[port->value].name, tag, &id);
      if (lowered.fused_away.contains(static_cast<NodeId>(id))) found.unfused.insert(static_cast<NodeId>(id));
    }
    return found;
  }

 private:
  const Library& library_;
  ShapeSpecializer shapes_{false};
};

std::unique_ptr<Backend> make_openvino(const Target& /*target*/, const Context& context) {
  if (const auto found = Library::find(context.runtime.options().packages))
    return std::make_unique<OpenVinoBackend>(Library::load(*found));
  context.monitor().note(
      "OpenVINO is not installed, so it is simulated and nothing is timed; run \"pip install 'bitwright[openvino]'\"");
  return host_backend(context);
}

[[maybe_unused]] const bool has_openvino = register_backend("openvino", make_openvino);

}  // namespace
}  // namespace bitwright::openvino
