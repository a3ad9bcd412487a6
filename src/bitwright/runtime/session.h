/// Running a model.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "bitwright/graph/model.h"
#include "bitwright/onnx/load.h"
#include "bitwright/runtime/runtime.h"

namespace bitwright {

using Feeds = std::map<std::string, Tensor>;

/// Hears each tensor that passes a tap, on the thread that runs the model. The tensor's memory is only borrowed.
using TapListener = std::function<void(std::size_t tap, const Tensor& tensor)>;

/// The same, but it may return a tensor of that type and shape to flow on instead. Each tap then costs a copy.
using TapEditor = std::function<std::optional<Tensor>(std::size_t tap, const Tensor& tensor)>;

/// A tap passes its input on without a copy. Its attribute "tap" is the number that the listener hears.
constexpr const char* tap_domain = "ai.bitwright";
constexpr const char* tap_operator = "Tap";

struct SessionOptions {
  /// The runtime's graph optimization: all of it, as users have it, or none.
  bool optimize = true;
  /// Gives the runtime the very bytes that saving would write, at the cost of a copy of the weights.
  bool as_saved = false;
  /// Where the runtime writes the graph that it will really run.
  Path optimized_model;
  /// One of these two, if the model has taps.
  TapListener listener;
  TapEditor editor;
  /// Makes runs throw `Cancelled`.
  std::stop_token stop;
  /// Fused kernels stay, but slower ones whose products cannot saturate.
  bool exact_products = false;
  /// Where the runtime logs the time of each kernel, until `end_profile`.
  Path profile_folder;
  /// The runtime keeps the memory of a run for the next. That adds up where there are many sessions.
  bool keeps_memory = true;
  /// It runs on the chosen provider, even if that is not one that can observe.
  bool is_deployed = false;
  /// The runtime reads the weights where they lie, and packs no copy. Runs are slower, and mapped weights take no
  /// memory.
  bool borrows_weights = false;
};

/// The provider left this node to the CPU.
struct Fallback {
  std::string name;
  std::string op;
};

/// All that a session needs of a model. Its random operators have fixed draws.
struct Loadable {
  Bytes proto;
  /// Those that `proto` marks as external.
  std::vector<NamedTensor> weights;
  std::vector<std::string> outputs;
  /// For messages.
  std::string name;
  /// These weights go only into products and table lookups.
  std::set<std::string> of_layers;

  static Loadable of(const Model& model, bool as_saved = false);
  /// Returns the model as a session with these options needs it.
  static Loadable of(Model model, const Runtime& runtime, const SessionOptions& options);
};

/// Runs on one thread per call; calls may overlap. Failures throw `Error` with the runtime's message.
class Session {
 public:
  Session(const Runtime& runtime, const Model& model, const SessionOptions& options = {});
  Session(const Runtime& runtime, const Loadable& model, const SessionOptions& options = {});
  /// The runtime itself reads the file, and runs it on the chosen provider.
  static Session of_file(const Runtime& runtime, const Path& file, std::vector<std::string> outputs,
                         const std::stop_token& stop);

  /// The model's outputs, in order. One that is not a tensor comes back with an undefined type.
  std::vector<Tensor> run(const Feeds& feeds) const;
  /// The seconds that one run takes, without the copying of its results.
  double time(const Feeds& feeds) const;
  /// Returns the file that the profile is in.
  Path end_profile() const;
  /// Returns nothing for a session on the CPU provider, or if the runtime is too old to tell.
  std::optional<std::vector<Fallback>> fallbacks() const;

 private:
  struct State;
  explicit Session(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace bitwright
