// The search over a whole trace, for a caller that reads the calls.
#pragma once

#include "core/questions/nan/search.h"
#include "core/reader/reader.h"

namespace torchtap::questions {

class NanPass {
 public:
  // The reader must include events.
  explicit NanPass(const Reader& reader);

  void read(const Call& call);
  NanFindings finish();

 private:
  const Reader& reader_;
  NanSearch search_;
  NanFindings found_;
};

// `origin` is the finding's. If it is a fused kernel, this is the part of it that is to blame.
Call origin_part(const Call& origin, const NanFinding& finding);

}  // namespace torchtap::questions
