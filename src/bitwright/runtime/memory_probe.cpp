#include "bitwright/runtime/memory_probe.h"

#include <dlfcn.h>
#include <unistd.h>

#include <fstream>

#include "bitwright/core/error.h"
#include "bitwright/core/platform.h"
#include "bitwright/core/process.h"
#include "bitwright/onnx/save.h"
#include "bitwright/runtime/parcel.h"

namespace bitwright {
namespace {

/// An install has `lib` and `bin` side by side, and a build has `bin` beside the library.
Path own_program() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&own_program), &library);
  const Path folder = Path(library.dli_fname).parent_path();
  return (folder.filename() == "lib" ? folder.parent_path() : folder) / "bin" / "bitwright";
}

void write_request(const Path& folder, const Model& model, std::span<const Feeds> runs, const RuntimeOptions& runtime) {
  const bool is_saved = model.source.is_on_disk();
  const Path file = is_saved ? model.source.files.at(0) : folder / "model.onnx";
  Packer packer;
  nlohmann::json header{{"model", file.string()},
                        {"outputs", transformed(model.outputs(), &Port::name)},
                        {"library", runtime.library.string()},
                        {"provider", runtime.provider},
                        {"provider_options", runtime.provider_options},
                        {"provider_library", runtime.provider_library.string()},
                        {"custom_ops", transformed(runtime.custom_ops, [](const Path& path) { return path.string(); })},
                        {"feeds", nlohmann::json::array()}};
  for (const Feeds& feeds : runs) {
    nlohmann::json& entry = header["feeds"].emplace_back(nlohmann::json::object());
    for (const auto& [name, tensor] : feeds) entry[name] = packer.add(tensor);
  }
  try {
    StagedFiles files;
    if (!is_saved) stage_onnx(files, model, file, {.external_data = model.source.keeps_external_data});
    for (int part = 0; const Bytes& bytes : packer.seal(header))
      files.add(folder / std::to_string(part++), {bytes.view});
    files.commit(false);
  } catch (const Error& error) {
    refuse_full_temporary_folder(fmt::format("the model whose memory is measured ({})", error.what()));
  }
}

}  // namespace

std::optional<std::uint64_t> resident_bytes(const Model& model, std::span<const Feeds> runs, const Context& context) {
  const TemporaryFolder folder;
  write_request(folder.path(), model, runs, context.runtime.options());
  run_program({own_program(), std::string(memory_probe_flag), folder.path()}, "/dev/null", context.stop);
  std::uint64_t bytes = 0;
  return std::ifstream(folder.path() / "answer") >> bytes ? std::optional(bytes) : std::nullopt;
}

void run_memory_probe(const Path& folder) {
  Parcel parcel{map_file(folder / "0")};
  while (std::filesystem::exists(folder / std::to_string(parcel.size())))
    parcel.push_back(Bytes::adopt(std::string(map_file(folder / std::to_string(parcel.size())).view)));
  const Unpacker request(parcel);
  std::vector<Feeds> runs;
  for (const nlohmann::json& entries : request["feeds"]) {
    Feeds& feeds = runs.emplace_back();
    for (const auto& [name, entry] : entries.items()) feeds[name] = request.tensor(entry);
  }
  const auto custom_ops = request["custom_ops"].get<std::vector<std::string>>();
  const Runtime runtime({.library = request["library"].get<std::string>(),
                         .provider = request["provider"],
                         .custom_ops = {custom_ops.begin(), custom_ops.end()},
                         .provider_options = request["provider_options"],
                         .provider_library = request["provider_library"].get<std::string>()});

  const std::int64_t before = resident_memory();
  const Session session = Session::of_file(runtime, request["model"].get<std::string>(), request["outputs"], {});
  // A second run lays its activations out anew, by what the first has shown.
  for (const Feeds& feeds : runs) session.time(feeds);
  session.time(runs.back());
  std::ofstream(folder / "answer") << std::max<std::int64_t>(resident_memory() - before, 0) << '\n' << std::flush;
  // Taking the session apart would only keep the caller waiting.
  _exit(0);
}

}  // namespace bitwright
