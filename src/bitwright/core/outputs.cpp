#include <fcntl.h>
#include <re2/re2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <random>
#include <set>

#include "bitwright/core/error.h"
#include "bitwright/core/files.h"
#include "bitwright/core/platform.h"
#include "bitwright/core/temporary.h"

namespace bitwright {
namespace {

namespace fs = std::filesystem;

/// Gives the open file the owner and the permissions of `model`, as far as this user may.
void copy_permissions(const Path& model, const struct stat& status, int descriptor) {
  const bool keeps_group = fchown(descriptor, status.st_uid, status.st_gid) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), status.st_gid) == 0;
  fchmod(descriptor, status.st_mode & (keeps_group ? ACCESSPERMS : ACCESSPERMS & ~S_IRWXG));
  copy_access_list(model, descriptor);
}

/// Closes the file.
void write_parts(std::FILE* opened, const std::vector<std::string_view>& parts, const Path& path) {
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(opened, &std::fclose);
  bool written = file != nullptr;
  for (const auto part : parts) {
    note_read(part);
    written = written && (part.empty() || std::fwrite(part.data(), part.size(), 1, file.get()) == 1);
  }
  if (!written || std::fclose(file.release()) != 0)
    fail("cannot write '{}': {}; free some space or choose another path", path.string(), system_message());
}

/// Removes the files that `interim_name` has named for any of `files`, in this job or in one that was killed.
void remove_interim_files(const Path& folder, const std::set<Path>& files) {
  static const RE2 interim(R"((?s)(.*)\.bitwright-[0-9a-f]{8})", RE2::Latin1);
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored); entry != end(entry); entry.increment(ignored)) {
    if (std::string owner; RE2::FullMatch(entry->path().native(), interim, &owner) && files.contains(owner))
      fs::remove(entry->path(), ignored);
  }
}

}  // namespace

Path destination(const Path& path) {
  constexpr int most_links = 40;
  std::error_code error;
  Path resolved = fs::absolute(path, error);
  // A link may point at a file that is yet to be made.
  for (int links = 0; links < most_links && fs::is_symlink(resolved, error); ++links)
    resolved = resolved.parent_path() / fs::read_symlink(resolved, error);
  resolved = fs::weakly_canonical(resolved, error);
  if (error) fail("cannot write '{}': {}; choose another path", path.string(), error.message());
  return resolved;
}

Path interim_name(const Path& file) {
  return fmt::format("{}.bitwright-{:08x}", file.string(), std::random_device{}());
}

void check_outputs(const std::vector<Path>& outputs, const std::vector<Path>& inputs) {
  std::set<Path> seen;
  for (const Path& output : outputs) {
    if (is_stream(output)) continue;
    const std::string name = output.string();
    const Path target = destination(output);
    std::error_code error;
    if (!output.has_filename() || fs::is_directory(target, error))
      fail("the output '{}' is a folder; name a file", name);
    if (!fs::is_directory(target.parent_path(), error)) {
      fail("cannot write '{}': the folder '{}' does not exist; create it first", name,
           (fs::is_symlink(output, error) ? target : output).parent_path().string());
    }
    if (access(target.parent_path().c_str(), W_OK) != 0) {
      fail("cannot write '{}': {}; choose another folder", name, system_message());
    }
    if (!seen.insert(target).second) fail("'{}' is named for two outputs; give each its own path", name);
    if (!fs::exists(target, error)) continue;
    for (const Path& input : inputs) {
      if (fs::equivalent(target, input, error)) {
        fail("the output '{}' would replace the input '{}'; choose another output path", name, input.string());
      }
    }
  }
}

void check_output_folder(const Path& folder, const Path& input) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) return check_outputs({folder.has_filename() ? folder : folder.parent_path()});
  if (!fs::is_directory(folder, ignored)) fail("the output '{}' is a file; name a folder", folder.string());
  if (fs::equivalent(folder, input, ignored))
    fail("the output '{}' would replace the input; choose another folder", folder.string());
  if (access(folder.c_str(), W_OK) != 0)
    fail("cannot write '{}': {}; choose another folder", folder.string(), system_message());
}

StagedFiles::StagedFiles() = default;

StagedFiles::~StagedFiles() = default;

void StagedFiles::protect(const std::vector<Path>& inputs) {
  inputs_.insert(inputs_.end(), inputs.begin(), inputs.end());
}

void StagedFiles::add(const Path& path, const std::vector<std::string_view>& parts) {
  check_outputs({path}, inputs_);
  if (is_stream(path)) return write_parts(std::fopen(path.c_str(), "wbe"), parts, path);
  stage(destination(path), parts, path);
}

void StagedFiles::add_companion(const Path& path, const std::vector<std::string_view>& parts, const Path& owner) {
  check_outputs({path}, inputs_);
  std::error_code ignored;
  stage(path, parts, fs::exists(path, ignored) ? path : owner);
}

void StagedFiles::add_link(const Path& link, const Path& target) {
  check_outputs({link}, inputs_);
  links_.emplace_back(destination(fs::absolute(link).parent_path()) / link.filename(), target);
}

Path StagedFiles::add_folder(const Path& folder) {
  std::error_code error;
  if (fs::exists(folder, error)) return folder;
  const Path final = destination(folder.has_filename() ? folder : folder.parent_path());
  auto temporary = Temporary::folder_in(final.parent_path());
  // The temporary folder is private, so the one that is renamed lies inside it and has the usual permissions.
  if (!temporary || !fs::create_directory(temporary->path() / final.filename(), error))
    fail("cannot write '{}': {}; choose another path", folder.string(), system_message());
  return folders_.emplace_back(std::move(temporary), final).first->path() / final.filename();
}

void StagedFiles::stage(const Path& final, const std::vector<std::string_view>& parts, const Path& predecessor) {
  struct stat status{};
  const bool replaces = stat(predecessor.c_str(), &status) == 0;
  auto temporary = Temporary::file_in(final.parent_path(), replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  write_parts(temporary ? fdopen(fcntl(temporary->descriptor(), F_DUPFD_CLOEXEC, 0), "wb") : nullptr, parts, final);
  if (replaces) copy_permissions(predecessor, status, temporary->descriptor());
  staged_.emplace_back(std::move(temporary), final);
}

void StagedFiles::commit(bool are_results) {
  std::map<Path, std::set<Path>> by_folder;
  for (const auto& [temporary, final] : staged_) {
    if (are_results) by_folder[final.parent_path()].insert(final);
  }
  // No other job can see a new folder yet, and a lock inside would move with it.
  for (const auto& [temporary, final] : folders_) {
    std::erase_if(by_folder,
                  [&](const auto& entry) { return entry.first.native().starts_with(temporary->path().native()); });
    by_folder.try_emplace(final.parent_path());
  }
  // Two jobs that took turns at renaming would leave one's model with the other's weights.
  std::vector<std::unique_ptr<Temporary>> locks;
  for (const auto& [folder, files] : by_folder) locks.push_back(Temporary::lock_of(folder));
  without_interrupts(are_results, [&] {
    for (const auto& [temporary, final] : staged_) {
      if (std::rename(temporary->path().c_str(), final.c_str()) != 0)
        fail("cannot write '{}': {}; choose another path", final.string(), system_message());
    }
    for (const auto& [temporary, final] : folders_) {
      if (std::rename((temporary->path() / final.filename()).c_str(), final.c_str()) != 0)
        fail("cannot write '{}': {}; choose another path", final.string(), system_message());
    }
    for (const auto& [link, target] : links_) {
      unlink(link.c_str());
      if (symlink(target.lexically_relative(link.parent_path()).c_str(), link.c_str()) != 0)
        fail("cannot make the link '{}': {}; choose another path", link.string(), system_message());
    }
  });
  for (const auto& [folder, files] : by_folder) {
    remove_interim_files(folder, files);
    remove_abandoned(folder);
  }
}

void write_file(const Path& path, std::string_view content) {
  StagedFiles files;
  files.add(path, {content});
  files.commit();
}

}  // namespace bitwright
