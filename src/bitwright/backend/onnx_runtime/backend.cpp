#include <algorithm>
#include <cmath>
#include <utility>

#include "bitwright/backend/fixed_shapes.h"
#include "bitwright/backend/onnx_runtime/audit.h"
#include "bitwright/core/error.h"
#include "bitwright/core/json.h"
#include "bitwright/core/platform.h"
#include "bitwright/onnx/kept_state.h"
#include "bitwright/runtime/fixed_draws.h"
#include "bitwright/runtime/memory_probe.h"

namespace bitwright {
namespace {

bool needs_runtime_1_23(const Model& model) {
  return std::ranges::any_of(model.nodes(), [&](NodeId id) {
    const Node& node = model[id];
    const Tensor* source = node.is("Cast") ? model.constant(node.input(0)) : nullptr;
    return node.op == "GatherBlockQuantized" || (node.op == "MatMulNBits" && node.get_int("bits", 4) != 4) ||
           (source && source->type() == ElemType::int4);
  });
}

Profile read_profile(const Path& path) {
  const Bytes file = FileStamp::of(path).size > 0 ? map_file(path) : Bytes{};
  // The runtime does not check its writes.
  if (!file.view.ends_with("\n]\n")) refuse_full_temporary_folder("the runtime's profile");
  Profile runs;
  std::vector<KernelRun> current;
  // Each event is dropped once it is read, since all of them would take more memory than a small model's job.
  const auto take_event = [&](int depth, nlohmann::json::parse_event_t stage, const nlohmann::json& event) {
    using enum nlohmann::json::parse_event_t;
    if (stage == key) return event == "name" || event == "dur" || event == "args" || event == "op_name";
    if (depth != 1 || stage != object_end) return true;
    const std::string name = event.value("name", "");
    const std::string op = event.contains("args") ? event["args"].value("op_name", "") : "";
    // The nodes inside these have events of their own.
    if (name.ends_with("_kernel_time") && op != "If" && op != "Loop" && op != "Scan")
      current.push_back({name, op, event.value("dur", 0.0) / 1e6});
    if (name == "model_run") runs.push_back(std::exchange(current, {}));
    return false;
  };
  // The runtime does not escape the names of nodes, so some models give no valid JSON.
  return nlohmann::json::parse(file.view, take_event, false).is_array() ? runs : Profile{};
}

class SessionExecutable : public Executable {
 public:
  SessionExecutable(const Model& model, const LoadOptions& options, const Context& context)
      : folder_(options.profiles ? std::make_unique<TemporaryFolder>() : nullptr),
        session_(open(model, options, context)),
        is_input_(options.is_input) {}

  std::vector<Tensor> run(const Feeds& feeds) const override {
    return is_input_ ? run_on_samples(session_, feeds) : refusing([&] { return session_.run(feeds); });
  }
  double time(const Feeds& feeds) const override {
    return is_input_ ? session_.time(feeds) : refusing([&] { return session_.time(feeds); });
  }
  Profile end_profile() const override { return read_profile(session_.end_profile()); }
  RunReport report() const override { return {session_.fallbacks()}; }

 private:
  template <class Call>
  static std::invoke_result_t<Call> refusing(const Call& call) {
    try {
      return call();
    } catch (const Error& error) {
      throw Refused(fmt::format("the runtime refuses the result: {}", error.what()));
    }
  }

  Session open(const Model& model, const LoadOptions& options, const Context& context) const {
    // Loading edits a model that has random nodes or 8-bit floats, so its file will not do.
    const auto gives_float8 = [&](NodeId id) {
      return model[id].is("QuantizeLinear") && model[model[id].output()].type.elem == ElemType::float8;
    };
    if (options.from_source && model.source.is_on_disk() && !draws_random_numbers(model) &&
        std::ranges::none_of(model.nodes(), gives_float8)) {
      try {
        trim_heap();
        Session session = Session::of_file(context.runtime, model.source.files.at(0),
                                           transformed(model.outputs(), &Port::name), context.stop);
        trim_heap();
        return session;
      } catch (const Error&) {
        // The runtime refuses some files that we can mend, such as those with repeated node names.
        return context.open(model, {.is_deployed = true});
      }
    }
    const SessionOptions wanted{.as_saved = options.as_saved,
                                .stop = context.stop,
                                .profile_folder = folder_ ? folder_->path() : Path(),
                                .keeps_memory = options.keeps_memory,
                                .is_deployed = true};
    if (options.is_input) return context.open(model, wanted);
    try {
      return refusing([&] { return Session(context.runtime, model, wanted); });
    } catch (const Refused&) {
      // A search that profiles can do without these precisions.
      if (options.profiles || context.runtime.has_all_block_kernels() || !needs_runtime_1_23(model)) throw;
      fail(
          "w4a8, w8-blocks, w2 and tables in blocks need ONNX Runtime 1.23, and this is {}; upgrade it, or give "
          "another precision and "
          "--without narrowing",
          context.runtime.version());
    }
  }

  std::unique_ptr<TemporaryFolder> folder_;
  Session session_;
  bool is_input_;
};

class StreamExecutable : public Executable {
 public:
  StreamExecutable(const Model& model, bool is_input, const Context& context)
      : ports_(model), session_(ports_.model(), {.is_input = is_input}, context) {}

  std::vector<Tensor> run(const Feeds& feeds) const override {
    if (feeds.contains(stream_start_key)) state_ = ports_.zeros();
    state_.insert(feeds.begin(), feeds.end());
    state_.erase(stream_start_key);
    std::vector<Tensor> outputs = session_.run(state_);
    state_ = ports_.take_from(outputs);
    return outputs;
  }
  double time(const Feeds& /*feeds*/) const override { return INFINITY; }

 private:
  StatePorts ports_;
  SessionExecutable session_;
  mutable Feeds state_;
};

class OnnxRuntimeBackend : public Backend {
 public:
  explicit OnnxRuntimeBackend(const Context& context)
      : context_(context),
        host_(context.runtime.can_observe() ? nullptr : host_backend(context)),
        shapes_(context.runtime.provider().needs_fixed_shapes) {
    if (!context.runtime.on_cpu()) context_.runtime = context.runtime.simulating(false);
  }

  Machine machine() const override {
    const Runtime& runtime = context_.runtime;
    const RuntimeOptions& options = runtime.options();
    Machine machine{runtime.version(), options.provider, cpu_name(), options.simulates, runtime.provider().is_emulated};
    for (const auto& [key, value] : options.provider_options) machine.settings += fmt::format("{}={} ", key, value);
    return machine;
  }
  std::shared_ptr<Executable> load(const Model& model, const LoadOptions& options) const override {
    if (options.streams) return std::make_shared<StreamExecutable>(model, options.is_input, context_);
    const auto compile = [this, options](const Model& own) {
      return std::make_shared<SessionExecutable>(own, options, context_);
    };
    return host_ ? shapes_.load(model, compile) : compile(model);
  }
  std::optional<std::uint64_t> memory_of(const Model& model, std::span<const Feeds> feeds) const override {
    return resident_bytes(with_input_shapes(model, shapes_.latest()), feeds, context_);
  }
  std::optional<Audit> audit(const Lowered& lowered) const override { return audit_optimized_graph(lowered, context_); }
  const Backend& for_screening() const override { return host_ ? *host_ : Backend::for_screening(); }

 private:
  Context context_;
  std::unique_ptr<Backend> host_;
  ShapeSpecializer shapes_;
};

std::unique_ptr<Backend> make_onnx_runtime(const Target& /*target*/, const Context& context) {
  return std::make_unique<OnnxRuntimeBackend>(context);
}

[[maybe_unused]] const bool has_onnx_runtime = register_backend(default_backend, make_onnx_runtime);

}  // namespace

}  // namespace bitwright
