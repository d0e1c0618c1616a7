// The varint that starts each record.
#pragma once

#include <cstdint>

#include "base/varint.h"
#include "format/format.h"

namespace torchtap::format {

constexpr uint64_t record_head(RecordKind kind, uint64_t operand) {
  return operand << kRecordKindBits | static_cast<uint64_t>(kind);
}

inline uint8_t* put_head(uint8_t* out, RecordKind kind, uint64_t operand) {
  return put_varint(out, record_head(kind, operand));
}

inline uint8_t* put_context_head(uint8_t* out, ContextType type, uint64_t number) {
  return put_head(out, RecordKind::kContext,
                  number << kContextTypeBits | static_cast<uint64_t>(type));
}

}  // namespace torchtap::format
