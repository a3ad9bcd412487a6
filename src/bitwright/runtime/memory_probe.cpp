#include "bitwright/runtime/memory_probe.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "bitwright/core/error.h"
#include "bitwright/onnx/save.h"
#include "bitwright/runtime/parcel.h"

namespace bitwright {
namespace {

std::int64_t resident_now() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

/// An install has `lib` and `bin` side by side, and a build has `bin` beside the library.
Path own_program() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&resident_now), &library);
  const Path folder = Path(library.dli_fname).parent_path();
  return (folder.filename() == "lib" ? folder.parent_path() : folder) / "bin" / "bitwright";
}

void write_request(const Path& folder, const Model& model, const Feeds& feeds, const RuntimeOptions& runtime) {
  const bool is_saved = model.source.is_on_disk();
  const Path file = is_saved ? model.source.files.at(0) : folder / "model.onnx";
  Packer packer;
  nlohmann::json header{{"model", file.string()},
                        {"outputs", transformed(model.outputs(), &Port::name)},
                        {"library", runtime.library.string()},
                        {"provider", runtime.provider},
                        {"custom_ops", transformed(runtime.custom_ops, [](const Path& path) { return path.string(); })},
                        {"feeds", nlohmann::json::object()}};
  for (const auto& [name, tensor] : feeds) header["feeds"][name] = packer.add(tensor);
  try {
    StagedFiles files;
    if (!is_saved) stage_model(files, model, file);
    for (int part = 0; const Bytes& bytes : packer.seal(header))
      files.add(folder / std::to_string(part++), {bytes.view});
    files.commit(false);
  } catch (const Error& error) {
    refuse_full_temporary_folder(fmt::format("the model whose memory is measured ({})", error.what()));
  }
}

void run_own_program(const Path& folder, const std::stop_token& stop) {
  std::array<std::string, 3> words{own_program(), std::string(memory_probe_flag), folder};
  std::array<char*, 4> pointers{words[0].data(), words[1].data(), words[2].data()};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_WRONLY, 0);
  pid_t process = 0;
  const int error = posix_spawn(&process, pointers[0], &files, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  while (error == 0 && waitpid(process, nullptr, WNOHANG) == 0) {
    if (stop.stop_requested()) kill(process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (stop.stop_requested()) throw Cancelled();
}

}  // namespace

std::optional<std::uint64_t> resident_bytes(const Model& model, const Feeds& feeds, const Context& context) {
  const TemporaryFolder folder;
  write_request(folder.path(), model, feeds, context.runtime.options());
  run_own_program(folder.path(), context.stop);
  std::uint64_t bytes = 0;
  return std::ifstream(folder.path() / "answer") >> bytes ? std::optional(bytes) : std::nullopt;
}

void run_memory_probe(const Path& folder) {
  Parcel parcel{map_file(folder / "0")};
  while (std::filesystem::exists(folder / std::to_string(parcel.size())))
    parcel.push_back(Bytes::adopt(std::string(map_file(folder / std::to_string(parcel.size())).view)));
  const Unpacker request(parcel);
  Feeds feeds;
  for (const auto& [name, entry] : request["feeds"].items()) feeds[name] = request.tensor(entry);
  const auto custom_ops = request["custom_ops"].get<std::vector<std::string>>();
  const Runtime runtime(
      {request["library"].get<std::string>(), request["provider"], {custom_ops.begin(), custom_ops.end()}});

  const std::int64_t before = resident_now();
  const Session session = Session::of_file(runtime, request["model"].get<std::string>(), request["outputs"], {});
  // The second run lays its activations out anew, by what the first has shown.
  for (int run = 0; run < 2; ++run) session.time(feeds);
  std::ofstream(folder / "answer") << std::max<std::int64_t>(resident_now() - before, 0) << '\n' << std::flush;
  // Taking the session apart would only keep the caller waiting.
  _exit(0);
}

}  // namespace bitwright
