// libtorch's Reducer, which averages gradients in buckets while the backward pass is still running.
#include <algorithm>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <unordered_set>

#include "capture/calls.h"
#include "core/exports.h"
#include "distributed/group.h"

namespace fulmen {
namespace {

using Tensors = std::vector<at::Tensor>;

// Opens up what libtorch tells only through error messages and warnings that speak of Python.
class Reducer final : public c10d::Reducer {
 public:
  using c10d::Reducer::Reducer;

  void prepare(const Tensors& outputs) {
    // Its first iteration warns if no parameter is unused, which says nothing about later ones.
    c10::WarningHandler* const outer = c10::WarningUtils::get_warning_handler();
    struct : c10::WarningHandler {
      void process(const c10::Warning& /*warning*/) override {}
    } silence;
    const c10::WarningUtils::WarningHandlerGuard quiet(find_unused_parameters_ ? &silence : outer);
    // On finding that the graph has changed, it would tell a logger without checking that it has one.
    ddp_graph_static_ = false;
    prepare_for_forward();
    prepare_for_backward(outputs);
  }

  // If the backward pass from `output` has left the reduction unfinished, the parameters that it lacks.
  std::vector<int64_t> unreached(const at::Tensor& output) const {
    return expect_autograd_hooks_ ? outside_graph(output) : std::vector<int64_t>();
  }

  // Whether a backward pass has begun a reduction, and ended before all parameters had their gradients.
  bool is_unfinished() const { return require_finalize_; }

  // The parameters that `output` does not depend on.
  std::vector<int64_t> outside_graph(const at::Tensor& output) const {
    std::unordered_set<const torch::autograd::Node*> reached;
    for (std::vector<const torch::autograd::Node*> stack{output.grad_fn().get()}; !stack.empty();) {
      const torch::autograd::Node* node = stack.back();
      stack.pop_back();
      if (node == nullptr || !reached.insert(node).second) continue;
      for (const auto& edge : node->next_edges()) stack.push_back(edge.function.get());
    }
    std::vector<int64_t> indices;
    for (size_t i = 0; i < grad_accumulators_.size(); ++i) {
      if (!reached.contains(grad_accumulators_[i].get())) indices.push_back(static_cast<int64_t>(i));
    }
    return indices;
  }
};

using Held = Closable<std::shared_ptr<Reducer>>;

// Buckets follow the parameters backwards, as gradients do. They are never rebuilt from the order observed,
// because their layout decides the order of summation, which must be the same in a resumed run.
std::vector<std::vector<size_t>> assign_buckets(const Tensors& parameters, const std::vector<bool>& sparse,
                                                size_t bucket_bytes) {
  const std::vector<size_t> limits{std::min<size_t>(c10d::kDefaultFirstBucketBytes, bucket_bytes),
                                   bucket_bytes};
  auto buckets = std::get<0>(c10d::compute_bucket_assignment_by_size(parameters, limits, sparse));
  std::ranges::reverse(buckets);
  return buckets;
}

// Later versions of libtorch end the constructor with a list of bucket sizes.
template <typename... Arguments>
std::shared_ptr<Reducer> construct(const Arguments&... arguments) {
  if constexpr (std::is_constructible_v<c10d::Reducer, Arguments...>) {
    return std::make_shared<Reducer>(arguments...);
  } else {
    return std::make_shared<Reducer>(arguments..., std::vector<int64_t>());
  }
}

}  // namespace

template <>
struct Convert<Held> : ConvertOpaque<Held, 0x2da8c6f1579e04b3> {};

void export_reducer(Exports& exports) {
  // It takes only leaves, which are never placeholders, and does not look at their elements.
  exports.unordered("newReducer", [](const Group& group, const Tensors& parameters,
                                     const std::vector<bool>& sparse, int64_t bucket_bytes, bool find_unused,
                                     bool gradient_as_bucket_view) {
    TORCH_CHECK(!parameters.empty() && sparse.size() == parameters.size() && bucket_bytes > 0,
                "A reducer needs parameters, and buckets of some size.");
    for (const at::Tensor& parameter : parameters) {
      TORCH_CHECK(parameter.is_leaf() && parameter.requires_grad() && parameter.layout() == at::kStrided,
                  "A reducer takes only dense leaves that require a gradient.");
    }
    const auto buckets = assign_buckets(parameters, sparse, static_cast<size_t>(bucket_bytes));
    return Held(construct(parameters, buckets, group.get(), sparse, bucket_bytes, find_unused,
                          gradient_as_bucket_view, std::unordered_map<size_t, std::string>(),
                          int64_t{c10d::kDefaultFirstBucketBytes}, /*skip_all_reduce_unused_params=*/false,
                          /*use_python_reducer=*/false));
  });
  exports.unordered("prepareReducer", [](const Held& reducer, const Tensors& outputs, Napi::Env env) {
    capture::with_graphs(Instance::of(env), outputs,
                         [reducer](const Tensors& roots) { reducer->prepare(roots); });
  });
  exports.function("unreachedParameters",
                   [](const Held& reducer, const at::Tensor& output) { return reducer->unreached(output); });
  exports.function("isReductionUnfinished", [](const Held& reducer) { return reducer->is_unfinished(); });
  exports.function("closeReducer", [](const Held& reducer) { reducer.close(); });
}

}  // namespace fulmen
