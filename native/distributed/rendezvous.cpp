// How ranks find each other: key-value stores, and the Gloo groups that connect through one.
#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "core/exports.h"
#include "distributed/background.h"
#include "distributed/group.h"
#include "distributed/socket.h"

namespace fulmen {
namespace {

using Gloo = c10d::ProcessGroupGloo;
using Text = const std::string&;

c10d::TCPStoreOptions tcp_options(uint16_t port, Milliseconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = port;
  options.timeout = timeout;
  // libtorch's libuv would be partly replaced by the one that Node exports.
  options.useLibUV = false;
  return options;
}

Store serve_store(Text host, int64_t port, bool everywhere, Milliseconds timeout) {
  // Left to itself, the server listens on every interface, whatever the host.
  Socket listener = Socket::listen(everywhere ? "" : host, checked_port(port));
  auto options = tcp_options(listener.port(), timeout);
  options.isServer = true;
  options.masterListenFd = listener.release();
  return Store(c10::make_intrusive<c10d::TCPStore>(everywhere ? "localhost" : host, options));
}

Store connect_store(Text host, int64_t port, Milliseconds timeout) {
  auto options = tcp_options(checked_port(port), timeout);
  // With any count, a client checks in, which a server in Python waits for.
  options.numWorkers = 1;
  return Store(c10::make_intrusive<c10d::TCPStore>(host, options));
}

std::vector<uint8_t> copy_of(Bytes bytes) {
  return {bytes.begin(), bytes.end()};
}

Napi::Value buffer_of(Napi::Env env, const std::vector<uint8_t>& bytes) {
  return Napi::Buffer<uint8_t>::Copy(env, bytes.data(), bytes.size());
}

void export_stores(Exports& exports) {
  using Held = const Store&;
  using Keys = const std::vector<std::string>&;

  exports.function("serveStore", [](Text host, int64_t port, bool everywhere, Milliseconds timeout) {
    return serve_store(host, port, everywhere, timeout);
  });
  exports.function("connectStore", [](Text host, int64_t port, Milliseconds timeout) {
    return connect_store(host, port, timeout);
  });
  exports.function("connectStoreAsync", [](Text host, int64_t port, Milliseconds timeout, Napi::Value done) {
    in_background(done, [=] { return deliver(connect_store(host, port, timeout)); });
  });
  exports.function("fileStore", [](Text path, int64_t users) {
    return Store(c10::make_intrusive<c10d::FileStore>(path, static_cast<int>(users)));
  });
  exports.function("hashStore", [] { return Store(c10::make_intrusive<c10d::HashStore>()); });
  exports.function("prefixStore", [](Text prefix, Held store) {
    return Store(c10::make_intrusive<c10d::PrefixStore>(prefix, store.get()));
  });
  exports.function("closeStore", [](Held store) { store.close(); });

  exports.function("storePort", [](Held store) {
    const auto tcp = c10::dynamic_intrusive_pointer_cast<c10d::TCPStore>(store.get());
    return int64_t{tcp ? tcp->getPort() : 0};
  });
  exports.function("storeTimeout", [](Held store) { return int64_t{store->getTimeout().count()}; });
  exports.function("setStoreTimeout", [](Held store, Milliseconds timeout) { store->setTimeout(timeout); });
  exports.function("storeSet", [](Held store, Text key, Bytes value) { store->set(key, copy_of(value)); });
  exports.function("storeGet",
                   [](Held store, Text key, Napi::Env env) { return buffer_of(env, store->get(key)); });
  exports.function("storeCompareSet", [](Held store, Text key, Bytes expected, Bytes desired, Napi::Env env) {
    return buffer_of(env, store->compareSet(key, copy_of(expected), copy_of(desired)));
  });
  exports.function("storeAdd", [](Held store, Text key, int64_t amount) { return store->add(key, amount); });
  exports.function("storeCheck", [](Held store, Keys keys) { return store->check(keys); });
  exports.function("storeWait",
                   [](Held store, Keys keys, Milliseconds timeout) { store->wait(keys, timeout); });
  exports.function("storeDelete", [](Held store, Text key) { return store->deleteKey(key); });
  exports.function("storeSize", [](Held store) { return store->getNumKeys(); });
}

}  // namespace

void export_rendezvous(Exports& exports) {
  export_stores(exports);

  // Gloo listens on each of `interfaces`, or if there are none, on `address`.
  exports.function(
      "glooGroup", [](const Store& held, int64_t rank, int64_t size, Milliseconds timeout,
                      const std::vector<std::string>& interfaces, Text address, Napi::Value done) {
        in_background(done, [=, store = held.get(), own = checked_rank(rank, size)] {
          auto options = Gloo::Options::create(timeout);
          for (Text name : interfaces) options->devices.push_back(Gloo::createDeviceForInterface(name));
          if (interfaces.empty()) options->devices.push_back(Gloo::createDeviceForHostname(address));
          options->threads = static_cast<int>(2 * options->devices.size());
          const auto gloo = c10::make_intrusive<Gloo>(store, own, static_cast<int>(size), options);
          return deliver(group_over(gloo, store, {c10::kCPU, c10::kCUDA}));
        });
      });

  // A group's destructor waits for the operations in flight, unless `abort` can end them.
  exports.function("closeGroup", [](const Group& held, bool abort, Napi::Value done) {
    in_background(done, [abort, group = held.close()] {
      if (group) abort ? group->abort() : group->shutdown();
      return Delivery();
    });
  });
  // It blocks, for a process that is exiting.
  exports.function("abortGroup", [](const Group& held) {
    if (const auto group = held.close()) group->abort();
  });
  exports.function("groupFailure", [](const Group& group) {
    const auto backend = supervised(*group.get());
    return backend ? backend->failure() : std::nullopt;
  });
}

}  // namespace fulmen
