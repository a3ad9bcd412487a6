/// The result of `tune`, as text, as JSON and as a page.
#pragma once

#include "bitwright/report/numeric.h"

namespace bitwright {

std::string to_text(const TuneResult& result);
std::string to_json(const TuneResult& result);
/// `explanation` is what `explain` made of the result.
std::string to_html(const TuneResult& result, const CompareResult& explanation);

}  // namespace bitwright
