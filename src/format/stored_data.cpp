#include "format/stored_data.h"

#include <array>
#include <cinttypes>
#include <cstdio>

#include "base/error.h"
#include "format/format.h"
#include "format/value_reader.h"

namespace torchtap::format {
namespace {

void put_blob(std::vector<Word>& note, const Blob& blob) {
  note.insert(note.end(), {static_cast<Word>(blob.place), blob.address, blob.bytes, blob.crc});
}

Blob read_blob(ValueReader& reader) {
  const Word place = reader.word();
  if (place > static_cast<Word>(Blob::Place::kDropped)) throw Damage("stored data has no place");
  return {static_cast<Blob::Place>(place), reader.word(), reader.word(),
          static_cast<uint32_t>(reader.word())};
}

}  // namespace

std::string Blob::path(const std::string& prefix) const {
  if (place == Place::kPacked) return prefix + std::string(kDataSuffix);
  std::array<char, 32> name{};
  std::snprintf(name.data(), name.size(), "/%016" PRIx64 "%08" PRIx32, address, crc);
  return prefix.substr(0, prefix.rfind('/')).append(name.data()).append(kDataSuffix);
}

std::vector<Word> StoredPiece::note() const {
  std::vector<Word> words{storage, storage_bytes, device.pack(), misalignment};
  put_blob(words, blob);
  words.insert(words.end(), {item_bytes, begin, sizes.size()});
  words.insert(words.end(), sizes.begin(), sizes.end());
  words.insert(words.end(), strides.begin(), strides.end());
  return words;
}

StoredPiece StoredPiece::parse(Words note) {
  ValueReader reader(note);
  StoredPiece piece;
  piece.storage = reader.word();
  piece.storage_bytes = reader.word();
  piece.device = DeviceCode::unpack(reader.word());
  piece.misalignment = reader.word() % kKeptAlignment;
  piece.blob = read_blob(reader);
  piece.item_bytes = reader.word();
  piece.begin = reader.word();
  const Word rank = reader.word();
  for (std::vector<int64_t>* numbers : {&piece.sizes, &piece.strides}) {
    numbers->clear();
    while (numbers->size() < rank) numbers->push_back(static_cast<int64_t>(reader.word()));
  }
  const auto footprint = piece.geometry().footprint();
  if (!footprint || footprint->end > piece.storage_bytes) {
    throw Damage("stored data lies outside its storage");
  }
  if (piece.geometry().numel() * piece.item_bytes != piece.blob.bytes ||
      (piece.blob.place == Blob::Place::kNone) != (piece.blob.bytes == 0)) {
    throw Damage("stored data does not fit its tensor");
  }
  piece.footprint = *footprint;
  return piece;
}

std::vector<Word> ReplayNote::note() const {
  std::vector<Word> words{from_store ? kReplayFromStore : 0, generator};
  put_blob(words, random_state);
  return words;
}

ReplayNote ReplayNote::parse(Words note) {
  ValueReader reader(note);
  return {(reader.word() & kReplayFromStore) != 0, reader.word(), read_blob(reader)};
}

bool are_plain_values(Words values) {
  for (ValueReader reader(values); !reader.done();) {
    const Value value = reader.value();
    if (value.tag == Tag::kTuple || (value.tag == Tag::kOpaque && value.text() != kGeneratorName) ||
        (value.tag == Tag::kTensor && !value.tensor().is_plain())) {
      return false;
    }
  }
  return true;
}

}  // namespace torchtap::format
