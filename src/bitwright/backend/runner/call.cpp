#include "bitwright/backend/runner/call.h"

#include <algorithm>
#include <chrono>

#include "bitwright/core/convert.h"
#include "bitwright/core/error.h"
#include "bitwright/core/json.h"
#include "bitwright/core/process.h"
#include "bitwright/core/text.h"
#include "bitwright/data/memory.h"
#include "bitwright/data/source.h"
#include "bitwright/onnx/save.h"
#include "bitwright/runtime/fixed_draws.h"

namespace bitwright {
namespace {

struct TimedOut : std::exception {};

std::optional<std::vector<Fallback>> fallbacks_in(const nlohmann::json& fields) {
  try {
    if (fields.value("fallbacks", nlohmann::json()).is_null()) return std::nullopt;
    return transformed(fields.at("fallbacks"),
                       [](const nlohmann::json& node) { return Fallback{node.at("name"), node.at("op")}; });
  } catch (const nlohmann::json::exception&) {
    fail(R"(the runner's 'fallbacks' cannot be read; print a list such as [{{"name": "head", "op": "Gather"}}])");
  }
}

RunnerFigures figures_in(const std::string& line) {
  constexpr std::size_t most_shown = 80;
  if (!line.starts_with('{')) return {};
  const auto fields = nlohmann::json::parse(line, nullptr, false);
  if (!fields.is_object())
    fail("the runner's last line is '{}', which is not JSON; print one such as {{\"ms\": 1.5}}",
         line.substr(0, most_shown));
  const auto figure = [&](const char* name) -> std::optional<double> {
    constexpr double largest = 1e13;
    const nlohmann::json value = fields.value(name, nlohmann::json());
    if (value.is_null()) return std::nullopt;
    if (!value.is_number() || value <= 0 || value > largest)
      fail("the runner gives {} as its '{}'; print a number above 0, or leave it out",
           value.dump().substr(0, most_shown), name);
    return value.get<double>();
  };
  return {figure("ms"), figure("memory_mb"), figure("cycles"), fallbacks_in(fields)};
}

/// Returns the output's type, with the sizes that the feeds give to its named dimensions.
ValueType expected_type(const Port& output, const Model& model, const Feeds& feeds) {
  std::map<std::string, std::int64_t> sizes;
  for (const Port& input : model.inputs()) {
    const std::vector<Dim> dims = input.type.dims.value_or(std::vector<Dim>{});
    if (!feeds.contains(input.name) || feeds.at(input.name).shape().size() != dims.size()) continue;
    for (std::size_t axis = 0; axis < dims.size(); ++axis)
      sizes[dims[axis].symbol] = feeds.at(input.name).shape()[axis];
  }
  ValueType type = output.type;
  if (!type.dims) return type;
  for (Dim& dim : *type.dims) {
    if (!dim.symbol.empty() && sizes.contains(dim.symbol)) dim = {sizes.at(dim.symbol)};
  }
  return type;
}

Tensor checked(const Tensor& tensor, const ValueType& wanted, const std::string& name) {
  const auto fits = [](const Dim& dim, std::int64_t size) { return !dim.fixed() || dim.size == size; };
  const bool is_of_kind = tensor.type() == wanted.elem || (is_float(tensor.type()) && is_float(wanted.elem));
  if (!is_of_kind || (wanted.dims && !std::ranges::equal(*wanted.dims, tensor.shape(), fits)))
    fail("its '{}' is {}, and the model gives {}; save each output with the model's type and shape", name,
         to_string(ValueType::of(tensor)), to_string(wanted));
  return tensor.type() == wanted.elem ? tensor : convert(tensor, wanted.elem);
}

}  // namespace

std::size_t RunnerCall::add(const Feeds& feeds) {
  StagedFiles files;
  files.add(inputs_.path() / fmt::format("{}.npz", size_), {npz_of(feeds, true)});
  files.commit(false);
  return size_++;
}

RunnerFigures RunnerCall::run(const Model& model, const Runner& runner, const Context& context) const {
  const TemporaryFolder folder;
  const std::array arguments{folder.path() / (runner.takes_tflite ? "model.tflite" : "model.onnx"), inputs_.path(),
                             outputs_.path()};
  StagedFiles files;
  if (runner.takes_tflite)
    files.add(arguments[0], {model.source.tflite.view});
  else
    stage_onnx(files, draws_random_numbers(model) ? with_fixed_draws(model) : model, arguments[0]);
  files.commit(false);
  const auto start = std::chrono::steady_clock::now();
  const auto while_waiting = [&] {
    if (context.stop.stop_requested()) throw Cancelled();
    context.monitor().progress("waiting for " + (runner.name.empty() ? "the runner" : runner.name), 0, 1);
    if (std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > runner.timeout)
      throw TimedOut();
  };
  std::string line;
  try {
    line = run_shell_command(runner.command, arguments, while_waiting);
  } catch (const TimedOut&) {
    fail("the runner did not end within {} s, and was stopped; check the device, or raise --runner-timeout",
         runner.timeout);
  } catch (const Error& error) {
    if (!runner.name.empty())
      throw RunnerFailed(
          fmt::format("{} cannot take the model, for the reason above ({}); keep that operator in float with --config, "
                      "or export the model without it",
                      runner.name, error.what()));
    throw RunnerFailed(
        fmt::format("the runner failed: {}; try it by hand, as COMMAND MODEL INPUTS OUTPUTS", error.what()));
  }
  return figures_in(line);
}

std::vector<Tensor> RunnerCall::outputs_of(std::size_t number, const Model& model, const Feeds& feeds) const {
  const std::string name = fmt::format("{}.npz", number);
  if (!std::filesystem::exists(outputs_.path() / name))
    fail("the runner wrote no {0} into OUTPUTS; write one for each file of INPUTS, under the same name", name);
  return within("the runner's " + name, [&] {
    const std::vector<StoredArray> arrays = open_npz(outputs_.path() / name);
    return transformed(model.outputs(), [&](const Port& port) {
      // A sequence or a map has no form in such a file.
      if (port.type.elem == ElemType::undefined) return Tensor();
      const auto array = std::ranges::find(arrays, port.name, &StoredArray::name);
      if (array == arrays.end())
        fail("it holds {}, and no '{}'; save each output under its name", quoted_list(names_in(arrays)), port.name);
      return checked(array->whole(), expected_type(port, model, feeds), port.name);
    });
  });
}

}  // namespace bitwright
