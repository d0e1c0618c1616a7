// The layers of torchtap, lowest first. Each is a folder and a namespace, and sees the names of the
// layers that it builds on. scripts/layers.py checks that includes go the same way.
//
// The public C++ API is the only code directly in `torchtap`.
#pragma once

namespace torchtap {

namespace base {}

namespace format {
using namespace base;
}

namespace scan {
using namespace format;
}

// src/core: needs neither torch nor CPython.

namespace reader {
using namespace format;
}

namespace catalog {
using namespace base;
}

namespace model {
using namespace reader;
}

namespace output {
using namespace model;
}

namespace replay {
using namespace model;
using namespace scan;
}  // namespace replay

namespace questions {
using namespace output;
}

// Compiled against the user's torch.
namespace adapter {
using namespace scan;
}

namespace bindings {
using namespace questions;
}

}  // namespace torchtap
