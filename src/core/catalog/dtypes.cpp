#include "core/catalog/dtypes.h"

namespace torchtap::catalog {
namespace {

// Each starts with torch's name.
constexpr std::string_view kDtypeSpellings[] = {
    "float32 f32 fp32 float kfloat",
    "float64 f64 fp64 double kdouble",
    "float16 f16 fp16 half khalf",
    "bfloat16 bf16 kbfloat16",
    "float8_e4m3fn f8e4m3fn e4m3fn e4m3",
    "float8_e5m2 f8e5m2 e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
    "int8 i8 char kchar",
    "int16 i16 short kshort",
    "int32 i32 int kint",
    "int64 i64 long klong",
    "uint8 u8 byte kbyte",
    "uint16 u16",
    "uint32 u32",
    "uint64 u64",
    "bool b8 boolean kbool",
    "complex32 c32 chalf complexhalf",
    "complex64 c64 cfloat complexfloat kcomplexfloat",
    "complex128 c128 cdouble complexdouble kcomplexdouble",
    "qint8",
    "quint8",
    "qint32",
};

// Only the tensors of a call's highest rank count.
int dtype_rank(std::string_view parameter, std::string_view dtype) {
  if (parameter == "out") return 0;
  if (has_part(dtype, "float") || has_part(dtype, "complex")) return 3;
  return one_of(parameter, {"index", "indices", "condition", "mask"}) ? 1 : 2;
}

}  // namespace

std::string_view dtype_named(std::string_view word) {
  for (const std::string_view spellings : kDtypeSpellings) {
    if (has_word(spellings, word)) return spellings.substr(0, spellings.find(' '));
  }
  return {};
}

Strings computed_dtypes(const TensorDtypes& tensors) {
  int highest = 0;
  for (const auto& [name, dtype] : tensors) highest = std::max(highest, dtype_rank(name, dtype));
  Strings dtypes;
  for (const auto& [name, dtype] : tensors) {
    if (dtype_rank(name, dtype) == highest) dtypes.push_back(dtype);
  }
  sort_unique(dtypes);
  return dtypes;
}

}  // namespace torchtap::catalog
