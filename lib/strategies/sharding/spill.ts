// Parameters that are made before there are ranks to divide them among. Each waits in a file until it is sharded,
// and is in memory only while it is one of the last two in use.
import { backendOf, type Parameter, type Tensor } from '../../tensor';
import { dropMappedPages, paged, setResident, wasWritten } from '../../tensor/paging';
import { emptyInFile, MIN_FILE_BYTES } from './files';
import { noGradScope } from './slot';

/** A layer's weight and its bias. */
const RESIDENT_PARAMETERS = 2;

type StorageId = Tensor['storageId'];

interface Spilled {
  /** The paged tensor that the parameter is. */
  page: Tensor;
  /** Its bytes. */
  file: Tensor;
}

// One table for the thread, because an operator may take the parameters of two models, and asks one handler for all.
const spilled = new Map<StorageId, Spilled>();
/** Those that are in memory, oldest first. */
const resident = new Set<Spilled>();
const storageOf = new WeakMap<Parameter, StorageId>();
const unreachable = new FinalizationRegistry(discard);

/** Has a new parameter's elements live in a file in `folder`. */
export function spill(parameter: Parameter, folder: string | undefined): void {
  const { shape, dtype, device } = parameter;
  const bytes = parameter.numel() * parameter.elementSize();
  if (bytes < MIN_FILE_BYTES || !backendOf(device).isHost) return;
  const contents = parameter.detach();
  const file = emptyInFile([bytes], 'uint8', folder).keep();
  const entry = { page: paged(shape, dtype, device, onFault).keep(), file };
  makeRoom([entry]);
  setResident(entry.page, true);
  resident.add(entry);
  parameter.data = entry.page.copy_(contents);
  spilled.set(parameter.storageId, entry);
  storageOf.set(parameter, parameter.storageId);
  unreachable.register(parameter, parameter.storageId, parameter);
}

/** Whether `parameter` was made in a file. */
export function isSpilled(parameter: Parameter): boolean {
  return storageOf.has(parameter);
}

/** Frees the file of a parameter that has been given other contents, if it had one. */
export function forgetSpilled(parameter: Parameter): void {
  if (unreachable.unregister(parameter)) discard(storageOf.get(parameter)!);
}

function discard(storage: StorageId): void {
  const entry = spilled.get(storage)!;
  spilled.delete(storage);
  resident.delete(entry);
  entry.page.dispose();
  entry.file.dispose();
}

function onFault(storages: readonly StorageId[]): void {
  noGradScope(() => {
    const needed = storages.flatMap((storage) => spilled.get(storage) ?? []);
    makeRoom(needed);
    for (const entry of needed) {
      if (resident.has(entry)) continue;
      setResident(entry.page, true);
      entry.page.storageBytes().copy_(entry.file);
      dropMappedPages(entry.file);
      resident.add(entry);
    }
  });
}

function makeRoom(needed: readonly Spilled[]): void {
  const others = [...resident].filter((entry) => !needed.includes(entry));
  const excess = others.length + needed.length - RESIDENT_PARAMETERS;
  for (const entry of others.slice(0, Math.max(0, excess))) {
    if (wasWritten(entry.page)) entry.file.copy_(entry.page.storageBytes());
    dropMappedPages(entry.file);
    setResident(entry.page, false);
    resident.delete(entry);
  }
}
