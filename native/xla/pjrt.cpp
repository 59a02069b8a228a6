#include "xla/pjrt.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>
#include <utility>

// Calls PJRT with the fields that follow, and gives the arguments back with their outputs filled in.
#define PJRT(api, function, ...)          \
  call((api), &PJRT_Api::PJRT_##function, \
       PJRT_##function##_Args{.struct_size = PJRT_##function##_Args_STRUCT_SIZE __VA_OPT__(, ) __VA_ARGS__})

namespace fulmen::xla {
namespace {

// Each device of the CPU plugin has threads of its own.
constexpr int64_t kMaxCpuDevices = 64;
constexpr int64_t kMaxLength = int64_t{1} << 48;

struct Element {
  std::string_view dtype;
  PJRT_Buffer_Type type;
  size_t bytes;
};

constexpr std::array<Element, 13> kElements{{
    {"bool", PJRT_Buffer_Type_PRED, 1},
    {"int8", PJRT_Buffer_Type_S8, 1},
    {"int16", PJRT_Buffer_Type_S16, 2},
    {"int32", PJRT_Buffer_Type_S32, 4},
    {"int64", PJRT_Buffer_Type_S64, 8},
    {"uint8", PJRT_Buffer_Type_U8, 1},
    {"uint16", PJRT_Buffer_Type_U16, 2},
    {"uint32", PJRT_Buffer_Type_U32, 4},
    {"uint64", PJRT_Buffer_Type_U64, 8},
    {"float16", PJRT_Buffer_Type_F16, 2},
    {"bfloat16", PJRT_Buffer_Type_BF16, 2},
    {"float32", PJRT_Buffer_Type_F32, 4},
    {"float64", PJRT_Buffer_Type_F64, 8},
}};

template <typename... Parts>
void require(bool holds, const Parts&... parts) {
  if (holds) return;
  std::string message;
  const auto append = [&]<typename Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      message += std::to_string(part);
    } else if constexpr (std::is_same_v<Part, ArrayType>) {
      message += part.describe();
    } else {
      message += part;
    }
  };
  (append(parts), ...);
  throw std::runtime_error(message);
}

const Element& element_of(PJRT_Buffer_Type type) {
  const auto found = std::ranges::find(kElements, type, &Element::type);
  require(found != kElements.end(), "PJRT's element type ", static_cast<int>(type), " is no dtype.");
  return *found;
}

// The message of `error`, which is destroyed.
std::string consume(const PJRT_Api* api, PJRT_Error* error) {
  PJRT_Error_Message_Args read{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Message(&read);
  std::string message(read.message, read.message_size);
  PJRT_Error_Destroy_Args destroy{.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Destroy(&destroy);
  return message;
}

template <typename Function, typename Arguments>
Arguments call(const PJRT_Api* api, Function PJRT_Api::* function, Arguments arguments) {
  if (PJRT_Error* error = (api->*function)(&arguments)) throw std::runtime_error(consume(api, error));
  return arguments;
}

// For destructors, which have nobody to tell of a failure.
template <typename Body>
void ignoring_failure(const Body& body) noexcept {
  try {
    body();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

void await(const PJRT_Api* api, PJRT_Event* event) {
  const auto destroy = [api](PJRT_Event* done) {
    ignoring_failure([&] { PJRT(api, Event_Destroy, .event = done); });
  };
  const std::unique_ptr<PJRT_Event, decltype(destroy)> owned(event, destroy);
  PJRT(api, Event_Await, .event = event);
}

const PJRT_Api* load_plugin(const std::string& library) {
  // XLA reads this as it loads, and would otherwise log each thing that it does.
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*overwrite=*/0);
  void* plugin = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) throw std::runtime_error(dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(plugin, "GetPjrtApi"));
  require(get_api != nullptr, library, " is no PJRT plugin.");
  const PJRT_Api* api = get_api();
  require(api->pjrt_api_version.major_version == PJRT_API_MAJOR, library, " has version ",
          api->pjrt_api_version.major_version, " of PJRT's API, and not ", PJRT_API_MAJOR, ".");
  static std::set<const PJRT_Api*> initialised;
  if (!initialised.contains(api)) PJRT(api, Plugin_Initialize);
  initialised.insert(api);
  return api;
}

// Protocol buffers, as far as the options of a compilation need them.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(uint64_t number, uint64_t value) {
  return varint(number << 3) + varint(value);
}

std::string field(uint64_t number, const std::string& message) {
  return varint((number << 3) | 2) + varint(message.size()) + message;
}

// XLA's `CompileOptionsProto`.
std::string compile_options(const Client& client, const std::vector<int64_t>& replicas) {
  enum : uint64_t { kBuildOptions = 3, kPortable = 4, kFlags = 7 };
  enum : uint64_t { kName = 1, kValue = 2, kBoolean = 2 };
  enum : uint64_t { kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5, kAssignment = 9 };
  enum : uint64_t { kReplicaCount = 1, kComputationCount = 2, kComputationDevices = 3, kDeviceIds = 1 };

  // The CPU's quicker minimum and maximum would lose a NaN.
  const std::string keeps_nan =
      field(kName, "xla_cpu_enable_fast_min_max") + field(kValue, field(kBoolean, 0));
  const std::string flags = client.is_cpu() ? field(kFlags, keeps_nan) : "";
  const std::string build = field(kDeviceOrdinal, ~uint64_t{0}) +
                            field(kReplicas, std::max<size_t>(replicas.size(), 1)) + field(kPartitions, 1);
  if (replicas.empty()) return field(kBuildOptions, build) + field(kPortable, 1) + flags;
  std::string ids;
  for (const int64_t replica : replicas) {
    auto* description =
        PJRT(client.api, Device_GetDescription, .device = client.device(replica)).device_description;
    ids += varint(PJRT(client.api, DeviceDescription_Id, .device_description = description).id);
  }
  const std::string assignment = field(kReplicaCount, replicas.size()) + field(kComputationCount, 1) +
                                 field(kComputationDevices, field(kDeviceIds, ids));
  return field(kBuildOptions, build + field(kAssignment, assignment)) + flags;
}

}  // namespace

ArrayType ArrayType::of(std::string_view dtype, int64_t length) {
  const auto found = std::ranges::find(kElements, dtype, &Element::dtype);
  require(found != kElements.end(), "XLA has no arrays of ", dtype, ".");
  require(length >= 0 && length <= kMaxLength, "An array cannot have ", length, " elements.");
  return {found->type, length};
}

std::string_view ArrayType::dtype() const {
  return element_of(element).dtype;
}

size_t ArrayType::bytes() const {
  return element_of(element).bytes * length;
}

std::string ArrayType::describe() const {
  return std::string(dtype()) + '[' + std::to_string(length) + ']';
}

const Client& Client::open(const std::string& library, int64_t cpu_devices) {
  require(cpu_devices >= 0 && cpu_devices <= kMaxCpuDevices, "XLA's CPU plugin can have at most ",
          kMaxCpuDevices, " devices, not ", cpu_devices, ".");
  static std::mutex mutex;
  static auto* const clients = new std::map<std::pair<std::string, int64_t>, const Client*>();
  const std::scoped_lock lock(mutex);
  const Client*& client = (*clients)[{library, cpu_devices}];
  if (client == nullptr) client = new Client(library, cpu_devices);
  return *client;
}

Client::Client(const std::string& library, int64_t cpu_devices) : api(load_plugin(library)) {
  constexpr std::string_view kCount = "cpu_device_count";
  const PJRT_NamedValue count{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                              .name = kCount.data(),
                              .name_size = kCount.size(),
                              .type = PJRT_NamedValue_kInt64,
                              .int64_value = cpu_devices,
                              .value_size = 1};
  handle =
      PJRT(api, Client_Create, .create_options = &count, .num_options = cpu_devices > 0 ? 1U : 0U).client;
  const auto own = PJRT(api, Client_AddressableDevices, .client = handle);
  devices.assign(own.addressable_devices, own.addressable_devices + own.num_addressable_devices);
  const auto build = PJRT(api, Client_PlatformVersion, .client = handle);
  version.assign(build.platform_version, build.platform_version_size);
  auto* description = PJRT(api, Device_GetDescription, .device = device(0)).device_description;
  const auto kind = PJRT(api, DeviceDescription_Kind, .device_description = description);
  device_kind.assign(kind.device_kind, kind.device_kind_size);
}

PJRT_Device* Client::device(int64_t index) const {
  require(index >= 0 && index < std::ssize(devices), "There is no XLA device ", index, ": there are ",
          devices.size(), ".");
  return devices[index];
}

Array::Array(const Client& client, PJRT_Buffer* buffer, ArrayType type, int64_t device)
    : client(client), type(type), device(device), buffer_(buffer) {}

std::unique_ptr<Array> Array::from_host(const Client& client, std::span<const uint8_t> bytes, ArrayType type,
                                        int64_t device) {
  require(bytes.size() == type.bytes(), type, " does not fit the ", bytes.size(), " bytes given.");
  const auto made = PJRT(client.api, Client_BufferFromHostBuffer, .client = client.handle,
                         .data = bytes.data(), .type = type.element, .dims = &type.length, .num_dims = 1,
                         .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
                         .device = client.device(device));
  auto array = std::make_unique<Array>(client, made.buffer, type, device);
  await(client.api, made.done_with_host_buffer);
  return array;
}

void Array::wait() const {
  await(client.api, PJRT(client.api, Buffer_ReadyEvent, .buffer = buffer()).event);
}

void Array::to_host(std::span<uint8_t> bytes) const {
  require(bytes.size() == type.bytes(), type, " does not fit the ", bytes.size(), " bytes given.");
  // With no destination, PJRT would only report the size.
  if (bytes.empty()) return wait();
  const int64_t dimension = 0;
  PJRT_Buffer_MemoryLayout dense{.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
                                 .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                                           .minor_to_major = &dimension,
                                           .minor_to_major_size = 1},
                                 .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  await(client.api, PJRT(client.api, Buffer_ToHostBuffer, .src = buffer(), .host_layout = &dense,
                         .dst = bytes.data(), .dst_size = bytes.size())
                        .event);
}

std::unique_ptr<Array> Array::copy_to(int64_t target) const {
  require(target != device, "The array is on XLA device ", target, " already.");
  auto* copy = PJRT(client.api, Buffer_CopyToDevice, .buffer = buffer(), .dst_device = client.device(target))
                   .dst_buffer;
  return std::make_unique<Array>(client, copy, type, target);
}

void Array::release() noexcept {
  if (buffer_ == nullptr) return;
  ignoring_failure([&] { PJRT(client.api, Buffer_Destroy, .buffer = std::exchange(buffer_, nullptr)); });
}

PJRT_Buffer* Array::buffer() const {
  require(buffer_ != nullptr && !PJRT(client.api, Buffer_IsDeleted, .buffer = buffer_).is_deleted, "This ",
          type, " has been disposed of, or has given its memory to a result.");
  return buffer_;
}

Executable::Executable(const Client& client, Signature signature)
    : client_(client), signature_(std::move(signature)) {
  const std::vector<int64_t>& replicas = signature_.replicas;
  for (const int64_t replica : replicas) {
    client.device(replica);
    require(std::ranges::count(replicas, replica) == 1, "XLA device ", replica, " cannot be two replicas.");
  }
}

Executable::~Executable() {
  ignoring_failure([&] {
    if (program_ != nullptr) PJRT(client_.api, Executable_Destroy, .executable = program_);
    if (loaded_ != nullptr) PJRT(client_.api, LoadedExecutable_Destroy, .executable = loaded_);
  });
}

std::unique_ptr<Executable> Executable::compile(const Client& client, std::string text, Signature signature) {
  std::unique_ptr<Executable> executable(new Executable(client, std::move(signature)));
  constexpr std::string_view kFormat = "mlir";
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = text.data(),
                             .code_size = text.size(),
                             .format = kFormat.data(),
                             .format_size = kFormat.size()};
  const std::string options = compile_options(client, executable->signature_.replicas);
  executable->adopt(PJRT(client.api, Client_Compile, .client = client.handle, .program = &program,
                         .compile_options = options.data(), .compile_options_size = options.size())
                        .executable);
  return executable;
}

std::unique_ptr<Executable> Executable::load(const Client& client, std::string_view serialized,
                                             Signature signature) {
  std::unique_ptr<Executable> executable(new Executable(client, std::move(signature)));
  executable->adopt(PJRT(client.api, Executable_DeserializeAndLoad, .client = client.handle,
                         .serialized_executable = serialized.data(),
                         .serialized_executable_size = serialized.size())
                        .loaded_executable);
  return executable;
}

void Executable::adopt(PJRT_LoadedExecutable* loaded) {
  const PJRT_Api* api = client_.api;
  loaded_ = loaded;
  program_ = PJRT(api, LoadedExecutable_GetExecutable, .loaded_executable = loaded).executable;
  const size_t replicas = PJRT(api, Executable_NumReplicas, .executable = program_).num_replicas;
  require(replicas == std::max<size_t>(signature_.replicas.size(), 1), "The program is for ", replicas,
          " replicas.");
  if (PJRT(api, Executable_NumOutputs, .executable = program_).num_outputs == 0) return;
  const auto elements = PJRT(api, Executable_OutputElementTypes, .executable = program_);
  const auto shapes = PJRT(api, Executable_OutputDimensions, .executable = program_);
  for (size_t i = 0; i < elements.num_output_types; ++i) {
    require(shapes.dim_sizes[i] == 1, "Result ", i, " has ", shapes.dim_sizes[i],
            " dimensions, and not one.");
    results_.push_back({element_of(elements.output_types[i]).type, shapes.dims[i]});
  }
}

std::string Executable::serialize() const {
  const auto made = PJRT(client_.api, Executable_Serialize, .executable = program_);
  const std::unique_ptr<PJRT_SerializedExecutable, void (*)(PJRT_SerializedExecutable*)> owned(
      made.serialized_executable, made.serialized_executable_deleter);
  return {made.serialized_bytes, made.serialized_bytes_size};
}

// PJRT compares only the sizes in bytes.
std::vector<PJRT_Buffer*> Executable::buffers_of(const Arguments& arguments, int64_t device) const {
  const std::vector<ArrayType>& parameters = signature_.parameters;
  require(arguments.size() == parameters.size(), "The program takes ", parameters.size(), " arguments, not ",
          arguments.size(), ".");
  std::vector<PJRT_Buffer*> buffers;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Array& argument = *arguments[i];
    require(argument.type == parameters[i], "Argument ", i, " must be ", parameters[i], ", not ",
            argument.type, ".");
    require(&argument.client == &client_ && argument.device == device, "Argument ", i,
            " is not on the device that is to run the program.");
    // On the CPU a replica starts once its own arguments are ready, and does not wait long for the others.
    if (client_.is_cpu() && !signature_.replicas.empty()) argument.wait();
    buffers.push_back(argument.buffer());
  }
  return buffers;
}

std::vector<Executable::Results> Executable::run(const std::vector<Arguments>& arguments,
                                                 int64_t device) const {
  const bool is_portable = signature_.replicas.empty();
  const std::vector<int64_t> devices = is_portable ? std::vector{device} : signature_.replicas;
  require(arguments.size() == devices.size(), "The program runs on ", devices.size(), " devices, not ",
          arguments.size(), ".");

  // All is checked before any replica starts, because one that waits in vain for another ends the process.
  std::vector<std::vector<PJRT_Buffer*>> inputs;
  std::vector<std::vector<PJRT_Buffer*>> outputs(devices.size(), std::vector<PJRT_Buffer*>(results_.size()));
  std::vector<PJRT_Buffer* const*> input_lists;
  std::vector<PJRT_Buffer**> output_lists;
  for (size_t i = 0; i < devices.size(); ++i) {
    input_lists.push_back(inputs.emplace_back(buffers_of(arguments[i], devices[i])).data());
    output_lists.push_back(outputs[i].data());
  }
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT(client_.api, LoadedExecutable_Execute, .executable = loaded_, .options = &options,
       .argument_lists = input_lists.data(), .num_devices = devices.size(),
       .num_args = signature_.parameters.size(), .output_lists = output_lists.data(),
       .execute_device = is_portable ? client_.device(device) : nullptr);

  std::vector<Results> results(devices.size());
  for (size_t i = 0; i < devices.size(); ++i) {
    for (size_t result = 0; result < results_.size(); ++result)
      results[i].push_back(
          std::make_unique<Array>(client_, outputs[i][result], results_[result], devices[i]));
  }
  return results;
}

}  // namespace fulmen::xla
