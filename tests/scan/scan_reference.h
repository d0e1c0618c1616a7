#pragma once

#include <cstddef>

#include "scan/scan.h"

namespace torchtap::test {

using namespace scan;

size_t bytes_of(Element element);

struct ReferenceSummary : Summary {
  double sum_of_magnitudes = 0;  // The scale of the rounding in `sum`.
};

// docs/summaries.md followed to the letter, one real at a time. It shares no code with the scan.
ReferenceSummary reference_summary(const StridedView& view);

}  // namespace torchtap::test
