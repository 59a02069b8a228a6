// Tensors whose elements may be elsewhere: on other ranks, or in a file.
//
// A paged tensor and all its views carry a dispatch key above autograd's. So every operator on one passes
// through `ensure_resident` before any kernel can read it, in the backward pass too, and the price of a
// missing page is a call to JavaScript or an error, never a null pointer.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <system_error>

#include "core/allocator.h"
#include "core/exports.h"
#include "core/schemas.h"

namespace fulmen {
namespace {

using Tensor = const at::Tensor&;

// libtorch reserves this key for a library that materialises tensors late.
constexpr c10::DispatchKey kPaged = c10::DispatchKey::DeferredInit;

// The context of a paged storage's data pointer.
struct Page {
  Callback on_fault;
  c10::DataPtr memory;
  bool resident = false;
  bool written = false;

  static void destroy(void* page) { delete static_cast<Page*>(page); }

  static Page* find(Tensor tensor) {
    if (!tensor.defined() || !tensor.has_storage()) return nullptr;
    return tensor.storage().data_ptr().cast_context<Page>(&destroy);
  }

  static Page& of(Tensor tensor) {
    Page* page = find(tensor);
    TORCH_CHECK(page, "This tensor is not paged.");
    return *page;
  }

  // Puts `page` behind the storage of `tensor`, with `bytes` of memory.
  static void install(Tensor tensor, Page page, size_t bytes) {
    const c10::Storage& storage = tensor.storage();
    if (bytes > 0) {
      // An accelerator's allocator uses the thread's current device, whichever the storage is on.
      const c10::DeviceGuard device(storage.device());
      page.memory = storage.allocator()->allocate(bytes);
    }
    void* data = page.memory.get();
    storage.set_data_ptr_noswap({data, new Page(std::move(page)), &destroy, storage.device()});
    storage.set_nbytes(bytes);
  }
};

// The paged tensors among an operator's arguments. It also notes which of them the operator changes.
class Operands {
 public:
  Operands(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
    const auto& arguments = schema.arguments();
    for (size_t i = 0; i < arguments.size(); ++i)
      add(stack[stack.size() - arguments.size() + i], is_written(arguments[i]));
  }

  bool are_resident() const { return first_missing() == nullptr; }

  // The handler learns of all operands at once, so that it does not evict one to make room for another.
  void fetch() const {
    std::vector<int64_t> storages;
    storages.reserve(operands_.size());
    for (const auto& [tensor, written] : operands_) {
      storages.push_back(reinterpret_cast<intptr_t>(tensor.storage().unsafeGetStorageImpl()));
    }
    const Callback on_fault = first_missing()->on_fault;  // The handler replaces the page.
    invoke<void>(on_fault, storages);
    TORCH_CHECK(are_resident(),
                "This tensor is a view of a sharded parameter, and has outlived its elements. Clone it while "
                "they are there.");
  }

  void mark_written() const {
    for (const auto& [tensor, written] : operands_) Page::of(tensor).written |= written;
  }

 private:
  void add(const c10::IValue& value, bool written) {
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) add(item, written);
    } else if (value.isTensor() && Page::find(value.toTensor()) != nullptr) {
      operands_.emplace_back(value.toTensor(), written);
    }
  }

  const Page* first_missing() const {
    for (const auto& [tensor, written] : operands_) {
      if (const Page& page = Page::of(tensor); !page.resident) return &page;
    }
    return nullptr;
  }

  std::vector<std::pair<at::Tensor, bool>> operands_;
};

// Operators that look only at the shapes and types of their operands. The first is part of setting `data`.
bool reads_no_elements(const c10::OperatorHandle& op) {
  static constexpr std::array<std::string_view, 9> kNames = {"aten::_has_compatible_shallow_copy_type",
                                                             "aten::is_same_size",
                                                             "aten::result_type",
                                                             "aten::empty_like",
                                                             "aten::zeros_like",
                                                             "aten::ones_like",
                                                             "aten::new_empty",
                                                             "aten::new_zeros",
                                                             "aten::new_ones"};
  return std::ranges::find(kNames, op.schema().name()) != kNames.end() && !op.schema().is_mutable();
}

void ensure_resident(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  Operands operands(op.schema(), *stack);
  while (!operands.are_resident() && !reads_no_elements(op)) {
    operands.fetch();
    operands = Operands(op.schema(), *stack);  // The handler may have paged an operand that was plain.
  }
  operands.mark_written();
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kPaged), stack);
}

// On first use, so that a process that shards nothing leaves the dispatcher as it is.
void register_fallback() {
  [[maybe_unused]] static const auto* const library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "_", kPaged, __FILE__, __LINE__);
    made->fallback(torch::CppFunction::makeFromBoxedFunction<&ensure_resident>());
    return made;
  }();
}

// A contiguous tensor with no memory yet.
at::Tensor paged(const std::vector<int64_t>& shape, at::ScalarType dtype, at::Device device,
                 const Callback& on_fault) {
  register_fallback();
  const at::Tensor model = at::empty({0}, at::dtype(dtype).device(device));
  c10::Storage storage(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, model.device()),
                       model.storage().allocator(), /*resizable=*/false);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                               model.key_set().add(kPaged), model.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  Page::install(tensor, {.on_fault = on_fault, .memory = {}}, 0);
  return tensor;
}

// The context of a mapped file's data pointer.
struct Mapping {
  void* address;
  size_t bytes;

  static void destroy(void* context) {
    const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(context));
    munmap(mapping->address, mapping->bytes);
  }
};

at::Tensor map_file(int descriptor, int64_t bytes) {
  // Reserved first: a full disk is then an error here, and not a SIGBUS at some later write.
  const int failure = posix_fallocate(descriptor, 0, bytes);
  TORCH_CHECK(failure == 0, std::generic_category().message(failure));
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  TORCH_CHECK(address != MAP_FAILED, std::generic_category().message(errno));
  return at::for_blob(address, {bytes})
      .context(new Mapping{address, static_cast<size_t>(bytes)}, &Mapping::destroy)
      .options(at::dtype(at::kByte))
      .make_tensor();
}

// glibc keeps freed blocks of up to 32 MiB in its heap, where aligned ones are seldom reused, so memory that
// sharding frees would stay resident. Switching off leaves the limits that glibc itself grows to.
void return_memory_promptly(bool promptly) {
  constexpr int kMiB = 1 << 20;
  cache_sparingly(promptly);
  mallopt(M_MMAP_THRESHOLD, promptly ? kMiB / 2 : 32 * kMiB);
  mallopt(M_TRIM_THRESHOLD, promptly ? 8 * kMiB : 64 * kMiB);
  if (promptly) malloc_trim(0);
}

}  // namespace

void export_paging(Exports& exports) {
  exports.function("paged", [](const std::vector<int64_t>& shape, at::ScalarType dtype, at::Device device,
                               const Callback& on_fault) { return paged(shape, dtype, device, on_fault); });
  exports.function("setResident", [](Tensor tensor, bool resident) {
    Page page{.on_fault = Page::of(tensor).on_fault, .memory = {}, .resident = resident};
    Page::install(tensor, std::move(page), resident ? tensor.nbytes() : 0);
  });
  exports.unordered("isPaged", [](Tensor tensor) { return Page::find(tensor) != nullptr; });
  exports.function("wasWritten", [](Tensor tensor) { return Page::of(tensor).written; });
  exports.function("returnMemoryPromptly", [](bool promptly) { return_memory_promptly(promptly); });

  exports.function("mapFile", [](int64_t descriptor, int64_t bytes) {
    return map_file(static_cast<int>(descriptor), bytes);
  });
  // The file keeps the contents. Any other tensor is left alone.
  exports.function("dropMappedPages", [](Tensor tensor) {
    const auto* mapping = tensor.storage().data_ptr().cast_context<Mapping>(&Mapping::destroy);
    if (mapping != nullptr) madvise(mapping->address, mapping->bytes, MADV_DONTNEED);
    return mapping != nullptr;
  });
}

}  // namespace fulmen
