/// Laying out text for a terminal. Private to this folder.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bitwright/plan/config.h"

namespace bitwright {

using Row = std::vector<std::string>;

/// Empty without rows.
std::string table(const std::string& title, const std::vector<Row>& rows);
/// Those that are not empty, with a blank line between.
std::string paragraphs(std::vector<std::string> parts);
std::string decibels(double sqnr_db);
std::string percent(double share);
/// Returns each count, with its precision.
std::string census_text(const std::map<Precision, std::size_t>& layers);

}  // namespace bitwright
