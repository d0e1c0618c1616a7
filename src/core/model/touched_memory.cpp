#include "core/model/touched_memory.h"

#include "base/text/strings.h"

namespace torchtap::model {
namespace {

// Larger sizes are symbolic or forged.
constexpr uint64_t kMaxIndexedSize = uint64_t{1} << 52;

// Whether the index seems to hold each number from its smallest to its largest once.
bool is_consecutive(const TensorValues& index) {
  const Summary& summary = index.summary;
  const auto count = static_cast<double>(index.count);
  const double middle = (summary.min + summary.max) / 2;
  return summary.max - summary.min + 1 == count && summary.sum == count * middle &&
         summary.sum_of_squares == count * middle * middle + count * (count * count - 1) / 12;
}

// A tensor's geometry, narrowed by one index after another.
class IndexedView {
 public:
  IndexedView(const Call& call, const CallTensor& tensor)
      : call_(call),
        tensor_(tensor),
        summaries_(call),
        geometry_(tensor.type.body.begin(), tensor.type.body.end()),
        rank_(tensor.type.strides().size()),
        offset_(static_cast<uint64_t>(tensor.ref->offset)) {}

  size_t rank() const { return rank_; }

  // `input` is the number of the index among the call's inputs. Returns how many dimensions it
  // indexes.
  size_t narrow(size_t dim, const Value& type, size_t input) {
    const TensorValues* index = summaries_.of_input(input);
    const bool known = index != nullptr && index->checked();
    place_ = mix(place_ + dim, known ? index->summary.hash : 0);
    const bool mask = one_of(call_.header().dtypes[type.tensor().dtype], {"bool", "uint8"});
    masked_ = masked_ || mask;
    if (!known || mask || dim >= rank_ || !narrow_to(dim, *index)) exact_ = false;
    return mask ? type.sizes().size() : 1;
  }

  TouchedMemory result(const TensorValues& part) const {
    uint64_t elements = 1;
    for (size_t dim = 0; dim < rank_; ++dim) elements *= geometry_[dim];
    const Value type{Tag::kTensor, tensor_.type.operand, geometry_};
    return {memory_of(call_, type, {0, tensor_.ref->storage, static_cast<int64_t>(offset_)}),
            exact_ && narrowed_ && part.count == elements, place_, masked_};
  }

 private:
  bool narrow_to(size_t dim, const TensorValues& index) {
    if (geometry_[dim] > kMaxIndexedSize || index.count == 0) return false;
    const auto size = static_cast<double>(geometry_[dim]);
    const double wrap = index.summary.max < 0 ? size : 0;
    const double first = index.summary.min + wrap;
    const double last = index.summary.max + wrap;
    if (!(first >= 0 && first <= last && last < size)) return false;
    offset_ += static_cast<uint64_t>(first) * geometry_[rank_ + dim];
    geometry_[dim] = static_cast<uint64_t>(last - first) + 1;
    narrowed_ = true;
    return is_consecutive(index);
  }

  const Call& call_;
  const CallTensor& tensor_;
  CallSummaries summaries_;
  std::vector<Word> geometry_;  // Sizes, then strides.
  size_t rank_;
  uint64_t offset_;
  uint64_t place_ = 0;
  bool masked_ = false;
  bool narrowed_ = false;
  bool exact_ = true;
};

}  // namespace

// torch's schemas name these parameters alike: `index` goes along `dim`, or without one into the
// flattened tensor, and `indices` go along the leading dimensions.
TouchedMemory touched_memory(const Call& call, const std::vector<CallTensor>& inputs,
                             const TensorValues& part) {
  IndexedView view(call, inputs[0]);
  size_t dim = view.rank() == 1 ? 0 : view.rank();
  size_t first_input = 0;
  for (const Argument& argument : arguments_of(call)) {
    const std::string_view name = argument.parameter->name;
    ValueReader reader(argument.words);
    const Value value = reader.value();
    if (name == "dim" && value.tag == Tag::kInt) {
      dim = value.body[0] + (value.integer() < 0 ? view.rank() : 0);
    } else if (value.tag == Tag::kTensor && one_of(name, {"index", "indices"})) {
      view.narrow(name == "index" ? dim : 0, value, first_input);
    } else if (value.is_sequence() && name == "indices") {
      size_t input = first_input;
      for (size_t next = 0; !reader.done();) {
        const Value item = reader.value();
        next += item.tag == Tag::kTensor ? view.narrow(next, item, input++) : 1;
      }
    }
    first_input += argument.tensor_count;
  }
  return view.result(part);
}

}  // namespace torchtap::model
