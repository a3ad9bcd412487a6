/// The runtime that a model is deployed on. Every figure of a verdict comes through this interface.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>

#include "bitwright/quant/lower.h"
#include "bitwright/runtime/context.h"

namespace bitwright {

/// A back end cannot load or run a model that Bitwright made. A search then tries another. If this leaves a job, it
/// is a fault of ours.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct KernelRun {
  std::string name;
  std::string op;
  double seconds = 0;
};

/// For each run, it lists the kernels in the order in which they ended.
using Profile = std::vector<std::vector<KernelRun>>;

/// A runtime for small devices keeps all activations in one block of memory.
struct Arena {
  /// This is the runtime's own figure if it `is_measured`, and else the peak.
  std::uint64_t bytes = 0;
  /// The tensors that are live at once take this much, while this node runs.
  std::uint64_t peak_bytes = 0;
  std::string node;
  std::string op;
  bool is_measured = false;
};

/// A back end may tell this of the runs so far.
struct RunReport {
  std::optional<std::vector<Fallback>> fallbacks;
  std::optional<double> cycles;
  std::optional<Arena> arena;
};

/// Each call of a loaded model runs on one thread, and calls may overlap.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Returns the model's outputs, in order.
  virtual std::vector<Tensor> run(const Feeds& feeds) const = 0;
  /// Returns the seconds that one run takes, or infinity if the back end does not tell.
  virtual double time(const Feeds& feeds) const = 0;
  /// Returns the profile of the runs so far, and stops keeping one. It is empty if the back end has no profiler.
  virtual Profile end_profile() const { return {}; }
  /// Says that these feeds are about to be run, for a back end that pays for each call.
  virtual void announce(std::size_t /*count*/, const std::function<Feeds(std::size_t)>& /*feeds*/) const {}
  virtual RunReport report() const { return {}; }
};

/// Our runner for TFLite knows this name too.
constexpr const char* stream_start_key = "__starts_stream";

struct LoadOptions {
  /// The model is the user's, so a failure to load or run it throws `Error` and not `Refused`.
  bool is_input = false;
  /// The back end reads the file that the model came from, if it can. A fault in our own reading would then show.
  bool from_source = false;
  /// The back end gets the very bytes that saving would write, at the cost of a copy of the weights.
  bool as_saved = false;
  /// It may keep the memory of one run for the next, which adds up over many models.
  bool keeps_memory = true;
  bool profiles = false;
  /// The model is one of many that are compared, so it goes to the back end for screening.
  bool screens = false;
  /// Each run goes on from the state that the one before left in a TFLite LSTM, or starts from zeros if its feeds
  /// have `stream_start_key`. Runs are announced, and then made in order. Only ONNX Runtime, and a back end that
  /// `keeps_state`, can do this.
  bool streams = false;
};

/// The runtime has not fused this Q and its DQ into any kernel, so they cost time and gain nothing.
struct SurvivingPair {
  std::string tensor;
  /// These are operators, with the names of their nodes. A port of the model has none.
  std::string producer;
  std::vector<std::string> consumers;
};

struct Audit {
  /// These kernels were planned as integers, and still compute in float.
  std::set<NodeId> unfused;
  std::vector<SurvivingPair> surviving_pairs;
};

struct Machine {
  std::string runtime;
  std::string provider;
  std::string cpu;
  /// The target's hardware is not here. The CPU computes what it would, and speed is not measured.
  bool simulated = false;
  /// The vendor's emulator stands in for the hardware. Its results count as real, and its times do not.
  bool emulated = false;
  std::string backend{default_backend};
  /// This holds what else decides its results, such as options. It is never shown, since it may hold a secret.
  std::string settings;

  bool is_timed() const { return !simulated && !emulated; }
};

/// Returns the runtime, its version and the hardware, as a verdict names them.
std::string to_string(const Machine& machine);

class Backend {
 public:
  virtual ~Backend() = default;
  virtual Machine machine() const = 0;
  /// Writes the plan into the model, in the form that this back end reads. By default that is standard ONNX.
  virtual Lowered write(const Model& model, const Plan& plan) const { return lower(model, plan); }
  /// Returns the bytes of the file that it would be deployed as.
  virtual std::uint64_t size_of(const Model& model) const;
  /// If this is true, a model's memory is its arena, which is known without the hardware.
  virtual bool has_arena() const { return false; }
  /// If this is true, a deployed model keeps its state from one run to the next, unless the program resets it.
  virtual bool keeps_state() const { return false; }
  virtual std::shared_ptr<Executable> load(const Model& model, const LoadOptions& options) const = 0;
  /// Returns the bytes that loading the model and running it on each of the feeds add to a process, if they can be
  /// measured.
  virtual std::optional<std::uint64_t> memory_of(const Model& /*model*/, std::span<const Feeds> /*feeds*/) const {
    return std::nullopt;
  }
  /// Reports what the runtime really makes of the model, if it shows that.
  virtual std::optional<Audit> audit(const Lowered& /*lowered*/) const { return std::nullopt; }
  /// One whose models are slow to load or to run returns the host's back end, and gets only a search's finalists.
  virtual const Backend& for_screening() const { return *this; }
  bool screens_itself() const { return &for_screening() == this; }
};

using BackendFactory = std::unique_ptr<Backend> (*)(const Target&, const Context&);

/// Lets target files name a back end. Each calls this from its own folder, when the library is loaded.
bool register_backend(std::string_view name, BackendFactory factory) noexcept;
/// Returns the context's runner if it has one. Throws `Error` if no back end has the name that the target gives.
std::unique_ptr<Backend> backend_for(const Target& target, const Context& context);
/// Returns ONNX Runtime on this machine, whatever provider or runner the context has.
std::unique_ptr<Backend> host_backend(const Context& context);

}  // namespace bitwright
