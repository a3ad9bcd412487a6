/// Files compiled into the library.
#pragma once

#include <map>
#include <string_view>

namespace bitwright {

using EmbeddedFiles = std::map<std::string_view, std::string_view>;

/// The contents of targets/, by file name.
EmbeddedFiles builtin_target_files();

/// The contents of examples/demo/, by file name.
EmbeddedFiles demo_files();

/// The contents of data/scripts/, by file name.
EmbeddedFiles script_files();

/// The contents of python/bitwright/runners/, by file name.
EmbeddedFiles runner_files();

/// The contents of report/page/, by file name.
EmbeddedFiles page_files();

}  // namespace bitwright
