// The whole C++ API.
#pragma once

#include "torchtap/call.h"
#include "torchtap/functional.h"
#include "torchtap/kernels.h"
#include "torchtap/mode.h"
#include "torchtap/recorder.h"
#include "torchtap/tree.h"
#include "torchtap/wrapper.h"
