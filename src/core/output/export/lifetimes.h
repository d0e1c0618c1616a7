// The table that has a row for each block of memory. docs/export.md lists the columns.
#pragma once

#include "core/model/memory/ledger.h"
#include "core/output/export/table.h"

namespace torchtap::output {

class LifetimeTable final : public MemoryObserver {
 public:
  explicit LifetimeTable(const BatchSink& sink);

  // As MemoryLedger::see().
  void see(const Call& call) { ledger_.see(call); }
  void finish();

  void on_block(const Block& block) override { table_.add(block); }

 private:
  Table<Block> table_;
  Sites sites_;
  MemoryLedger ledger_{sites_, {this}};
};

}  // namespace torchtap::output
