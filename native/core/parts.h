// The parts of the core addon, one source file each. Only `addon.cpp` includes this, so a new part
// recompiles nothing else.
#pragma once

namespace fulmen {

class Exports;
class Instance;

void export_allocator(Exports& exports);
void export_autograd(Exports& exports);
void export_backends(Exports& exports);
void export_capture(Exports& exports);
void export_collectives(Exports& exports);
void export_collector(Exports& exports, Instance& instance);
void export_custom_functions(Exports& exports);
void export_cycles(Exports& exports);
void export_description(Exports& exports);
void export_dispatch(Exports& exports);
void export_engine(Exports& exports);
void export_indexing(Exports& exports);
void export_lazy_mode(Exports& exports);
void export_modes(Exports& exports);
void export_paging(Exports& exports);
void export_profiler(Exports& exports);
void export_random(Exports& exports);
void export_reducer(Exports& exports);
void export_rendezvous(Exports& exports);
void export_tensors(Exports& exports);
void export_watchdog(Exports& exports);
void export_beacon(Exports& exports);

void keep_small_calls_on_one_thread();

}  // namespace fulmen
