/// Results as JSON, for scripts. docs/formats.md lists the fields.
#pragma once

#include <string>

#include "bitwright/report/results.h"

namespace bitwright {

std::string to_json(const QuantizeResult& result);
std::string to_json(const Verdict& verdict);
std::string to_json(const Inspection& inspection);
/// A summary, not the statistics file.
std::string to_json(const Statistics& statistics);

}  // namespace bitwright
