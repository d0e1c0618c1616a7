#include "adapter/intercept/mode_stack.h"

#include <list>
#include <utility>

namespace torchtap::adapter {
namespace {

constinit thread_local ModeCursor moved_cursor;
constinit std::atomic<ModeFrame*> process_head = nullptr;

// torch 2.9 has no way to add a kind of debug info. This kind is unused outside torch's own tests.
c10::DebugInfoKind stack_kind() { return c10::DebugInfoKind::TEST_INFO_2; }

ModeFrame* thread_head() {
  return static_cast<ModeFrame*>(c10::ThreadLocalDebugInfo::get(stack_kind()));
}

std::shared_ptr<ModeFrame> share(ModeFrame* frame) {
  return frame != nullptr ? frame->weak_from_this().lock() : nullptr;
}

std::shared_ptr<OperatorSet> selection_of(std::vector<std::string> patterns) {
  if (patterns.size() == 1 && patterns.front() == "*") return nullptr;
  return std::make_shared<OperatorSet>(std::move(patterns));
}

class HandlerMode final : public Mode {
 public:
  HandlerMode(Handler handler, ModeOptions options)
      : Mode(std::move(options)), handler_(std::move(handler)) {}

  void handle(Call& call) override { handler_(call); }

 private:
  Handler handler_;
};

}  // namespace

ModeCursor ModeCursor::current() {
  ModeFrame* head = thread_head();
  if (head == nullptr) head = process_head.load(std::memory_order_acquire);
  const ModeCursor moved = moved_cursor;
  return {head, moved.head == head ? moved.first : head};
}

MovedCursor::MovedCursor(ModeCursor cursor) : saved_(std::exchange(moved_cursor, cursor)) {}

MovedCursor::~MovedCursor() { moved_cursor = saved_; }

void enter_for_process(std::shared_ptr<Mode> mode) {
  struct PermanentScope {
    HookRequest request{nullptr};
    std::shared_ptr<ModeFrame> frame = std::make_shared<ModeFrame>();
  };
  static auto* const all = new std::list<PermanentScope>();
  const PermanentScope* scope = &all->emplace_back();
  scope->frame->mode = std::move(mode);
  scope->frame->below = share(process_head);
  process_head = scope->frame.get();
}

}  // namespace torchtap::adapter

namespace torchtap {

using namespace adapter;

Mode::Mode(ModeOptions options)
    : selection_(selection_of(std::move(options.ops))), infrastructure_(options.infrastructure) {}

Mode::~Mode() = default;

std::shared_ptr<Mode> make_mode(Handler handler, ModeOptions options) {
  TORCH_CHECK_VALUE(handler != nullptr, "make_mode: the handler is empty; pass a function");
  return std::make_shared<HandlerMode>(std::move(handler), std::move(options));
}

struct ModeScope::State {
  explicit State(std::shared_ptr<const OperatorSet> selection) : request(std::move(selection)) {}

  HookRequest request;
  std::shared_ptr<ModeFrame> frame = std::make_shared<ModeFrame>();
};

ModeScope::ModeScope(Mode& mode)
    : ModeScope(std::shared_ptr<Mode>(std::shared_ptr<void>(), &mode)) {}

ModeScope::ModeScope(std::shared_ptr<Mode> mode) {
  TORCH_CHECK_VALUE(mode != nullptr, "ModeScope: the mode is null; pass a mode");
  state_ = std::make_unique<State>(mode->selection_);
  ModeFrame& frame = *state_->frame;
  frame.selection = mode->selection_;
  frame.mode = std::move(mode);
  frame.below = share(ModeCursor::current().first);
  frame.previous = share(thread_head());
  // Skip ended frames, or scopes that overlap without nesting would grow the list without limit.
  while (frame.below != nullptr && frame.below->ended) frame.below = frame.below->below;
  replace_debug_info(stack_kind(), state_->frame);
}

ModeScope::~ModeScope() {
  state_->frame->ended = true;
  std::shared_ptr<ModeFrame> head = share(thread_head());
  while (head != nullptr && head->ended) head = head->previous;
  if (head.get() != thread_head()) replace_debug_info(stack_kind(), std::move(head));
}

ModesOff::ModesOff()
    : cursor_(std::make_unique<MovedCursor>(ModeCursor{ModeCursor::current().head, nullptr})) {}

ModesOff::~ModesOff() = default;

std::vector<Mode*> active_modes(Infrastructure which) {
  std::vector<Mode*> modes;
  for (const ModeFrame* frame = ModeCursor::current().first; frame != nullptr;
       frame = frame->below.get()) {
    if (!frame->ended && (which == Infrastructure::kInclude || !frame->mode->is_infrastructure())) {
      modes.push_back(frame->mode.get());
    }
  }
  return modes;
}

}  // namespace torchtap
