// The two features that need an autograd engine of our own: activation checkpointing, which intercepts the
// tensors that nodes save, and anomaly mode, which records the JavaScript stack that made each node.
#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

#include <functional>
#include <memory>
#include <utility>

#include "capture/calls.h"
#include "core/exports.h"

namespace fulmen {
namespace {

using torch::autograd::SavedVariableHooks;

// While one lives, each tensor that this thread saves for backward goes through hooks from `make`.
class Interception {
 public:
  using Factory = std::function<std::unique_ptr<SavedVariableHooks>()>;

  explicit Interception(Factory make) : make_(std::move(make)), outer_(std::exchange(innermost, this)) {}
  ~Interception() { innermost = outer_; }
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;

  static std::unique_ptr<SavedVariableHooks> hooks() { return innermost ? innermost->make_() : nullptr; }

 private:
  static inline thread_local Interception* innermost = nullptr;

  Factory make_;
  Interception* outer_;
};

// Saves a tensor as usual, and also appends it to `record`.
class Recorder final : public SavedVariableHooks {
 public:
  explicit Recorder(std::vector<at::Tensor>& record) : record_(record) {}

  void call_pack_hook(const at::Tensor& tensor) override { saved_ = record_.emplace_back(tensor.detach()); }
  at::Tensor call_unpack_hook() override { return saved_; }

 private:
  std::vector<at::Tensor>& record_;
  at::Tensor saved_;
};

// One checkpointed call. It keeps the call's inputs in place of all that the call saved, for as long as any
// node still needs one of those.
class Checkpoint {
 public:
  Checkpoint(std::vector<at::Tensor> inputs, Callback recompute)
      : inputs_(std::move(inputs)), versions_(versions()), recompute_(std::move(recompute)) {}

  size_t reserve(const at::Tensor& tensor) {
    shapes_.push_back(tensor.sizes().vec());
    return shapes_.size() - 1;
  }

  at::Tensor take(size_t index) {
    if (index >= recomputed_.size() || !recomputed_[index].defined()) recompute();
    return std::move(recomputed_[index]);
  }

 private:
  std::vector<int64_t> versions() const {
    std::vector<int64_t> result;
    result.reserve(inputs_.size());
    for (const at::Tensor& input : inputs_) result.push_back(input.is_inference() ? 0 : input._version());
    return result;
  }

  void recompute() {
    TORCH_CHECK(versions() == versions_,
                "checkpoint: an input was changed in place before the backward pass could use it.");
    std::vector<at::Tensor> saved;
    {
      const Interception interception([&] { return std::make_unique<Recorder>(saved); });
      invoke<void>(recompute_, inputs_);
    }
    const auto same_shape = [](const at::Tensor& tensor, const auto& shape) {
      return tensor.sizes() == shape;
    };
    TORCH_CHECK(std::ranges::equal(saved, shapes_, same_shape),
                "checkpoint: the function ran other operations when it was recomputed. It must do the same "
                "work each time.");
    recomputed_ = std::move(saved);
  }

  std::vector<at::Tensor> inputs_;
  std::vector<int64_t> versions_;
  Callback recompute_;
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<at::Tensor> recomputed_;
};

class Placeholder final : public SavedVariableHooks {
 public:
  explicit Placeholder(std::shared_ptr<Checkpoint> checkpoint) : checkpoint_(std::move(checkpoint)) {}

  void call_pack_hook(const at::Tensor& tensor) override { index_ = checkpoint_->reserve(tensor); }
  at::Tensor call_unpack_hook() override { return checkpoint_->take(index_); }

 private:
  std::shared_ptr<Checkpoint> checkpoint_;
  size_t index_ = 0;
};

class Origin final : public torch::autograd::AnomalyMetadata {
 public:
  void store_stack() override {
    if (Instance* instance = Instance::current()) stack_ = instance->stack();
  }
  void print_stack(const std::string& node) override {
    TORCH_WARN("Error detected in ", node, ". The forward call that made it:\n", stack_);
  }

 private:
  std::string stack_;
};

class Engine final : public torch::autograd::Engine {
 public:
  static torch::autograd::Engine& shared() {
    // Never destroyed: at exit, worker threads may still be inside it.
    static auto* const engine = new Engine();
    return *engine;
  }

  std::unique_ptr<SavedVariableHooks> get_default_saved_variable_hooks() override {
    capture::note_saved_tensor();
    return Interception::hooks();
  }
  std::unique_ptr<torch::autograd::AnomalyMetadata> make_anomaly_metadata() override {
    return std::make_unique<Origin>();
  }
};

}  // namespace

void export_engine(Exports& exports) {
  torch::autograd::set_default_engine_stub(Engine::shared);

  exports.function("checkpoint", [](const std::vector<at::Tensor>& inputs, const Callback& run,
                                    const Callback& recompute) {
    const auto checkpoint = std::make_shared<Checkpoint>(inputs, recompute);
    const Interception interception([&] { return std::make_unique<Placeholder>(checkpoint); });
    const uint64_t first_node = at::sequence_number::peek();
    const Napi::Value result = run.call({});
    recompute.set_holder({.first_node = first_node, .end_node = at::sequence_number::peek()});
    return result;
  });
  exports.function("afterBackward", [](const Callback& callback) {
    Engine::shared().queue_callback([callback] { invoke<void>(callback); });
  });
  exports.unordered("isAnomalyEnabled", [] { return torch::autograd::AnomalyMode::is_enabled(); });
  exports.unordered("isAnomalyCheckingNan", [] { return torch::autograd::AnomalyMode::should_check_nan(); });
  exports.function("setAnomaly", [](bool enabled, bool check_nan) {
    torch::autograd::AnomalyMode::set_enabled(enabled, check_nan);
  });
}

}  // namespace fulmen
