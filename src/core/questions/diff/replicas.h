// Are the replicas of a data-parallel job still in sync?
//
// Their batches differ, and so does nearly every call. But each step must begin with the same
// parameters, so this compares each parameter as a step first reads it, and as it is last written.
// Buffers and shards are left out: they may differ by design.
#pragma once

#include <optional>

#include "core/questions/diff/comparer.h"
#include "core/questions/diff/survey.h"

namespace torchtap::questions {

// Compares the lowest rank of run A with each other rank of run B. None if they have no parameter
// in common.
std::optional<ReplicaFindings> compare_replicas(const ComparedRuns& runs, const RunSurveys& surveys,
                                                const Comparer& comparer, Progress& progress);

}  // namespace torchtap::questions
