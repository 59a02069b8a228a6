// The copies that the devices have of tensors' storages. A copy is made when a program first needs it there.
import type { StorageId } from './lazy-mode';
import type { ArrayType, Client, DeviceArray } from './pjrt';

interface Copies {
  /** Equal arrays, on different devices. There is at least one. */
  arrays: DeviceArray[];
  dtype: ArrayType['dtype'];
  /** Whether the host lacks their elements. */
  areNewer: boolean;
}

/** The devices' memory. */
export class DeviceMemory {
  readonly #copies = new Map<StorageId, Copies>();

  constructor(
    private readonly client: Client,
    private readonly hostCopy: (storage: StorageId) => Uint8Array,
  ) {}

  /** The elements of `storage` on `device`. */
  get(storage: StorageId, type: ArrayType, device: number): DeviceArray {
    const copies = this.#copies.get(storage);
    if (copies?.dtype !== type.dtype) {
      const array = this.client.put(copies?.arrays[0].read() ?? this.hostCopy(storage), type, device);
      this.set(storage, type, [array], copies?.areNewer ?? false);
      return array;
    }
    const { arrays } = copies;
    if (!arrays.some((array) => array.device === device)) arrays.push(arrays[0].copyTo(device));
    return arrays.find((array) => array.device === device)!;
  }

  /** Makes `arrays` the only copies of `storage`. */
  set(storage: StorageId, { dtype }: ArrayType, arrays: DeviceArray[], areNewer = true): void {
    this.free(storage);
    this.#copies.set(storage, { arrays, dtype, areNewer });
  }

  /** Waits for the elements of `storage` and gives them, unless the host has them already. */
  takeNewer(storage: StorageId): Uint8Array | undefined {
    const copies = this.#copies.get(storage);
    if (!copies?.areNewer) return undefined;
    const bytes = copies.arrays[0].read();
    copies.areNewer = false;
    return bytes;
  }

  free(storage: StorageId): void {
    for (const array of this.#copies.get(storage)?.arrays ?? []) array.dispose();
    this.#copies.delete(storage);
  }

  freeAll(): void {
    for (const storage of this.#copies.keys()) this.free(storage);
  }
}
