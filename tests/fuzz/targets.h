// What the fuzzers do with an input. Bad input is refused or read in part: any exception but the
// readers' own escapes, and is a finding.
#pragma once

#include <string_view>

#include "core/catalog/catalog.h"

#include "base/layers.h"

namespace torchtap::test {

using namespace questions;

// The first byte chooses a question, and the rest holds the files of a trace, each after the magic
// of a segment. A file that starts with a segment note is bare records, and is given a block with a
// sound checksum, so that mutations reach the decoder. One that starts with `L` is the ledger, and
// with `E` why a process was not recorded. `R`, `S`, `C`, `X` and `D` start the rank, the end of
// setup, the completions, the exception and the stored data of each process so far. Any other is
// taken as it is. For `diff` the files go to two traces in turn. False if the trace is refused.
bool fuzz_trace(std::string_view input);

// The same for the questions that replay a trace, with an executor that needs no torch.
bool fuzz_replay(std::string_view input);

// Text that lacks a snapshot's first line is given that and a sound last line. False if it is
// refused.
bool fuzz_snapshot(std::string_view input);

const catalog::Catalog& golden_catalog();

}  // namespace torchtap::test
