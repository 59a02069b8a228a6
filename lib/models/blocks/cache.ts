// The keys and values of the tokens that a decoder has already read.
import type { Module } from '../../nn';
import { scope, type Tensor } from '../../tensor';

/** Keys and values, each `[batch, heads, length, headSize]`. */
export type KeysAndValues = [keys: Tensor, values: Tensor];

const LEAST_CAPACITY = 256;

/**
 * Lets a decoder read a text in several calls, without gradients. New tokens are written in place, into buffers
 * that double when they are full.
 */
export class KeyValueCache {
  /** The number of tokens so far. A model adds to it after its last layer. */
  length = 0;
  /** @internal No buffer grows past this many tokens before it has to. */
  maxLength = Infinity;
  readonly #buffers = new Map<Module, KeysAndValues>();
  readonly #constants = new Map<Module, KeysAndValues>();

  /** @internal Appends the keys and values that `layer` has made for new tokens, and gives those of all tokens. */
  update(layer: Module, keys: Tensor, values: Tensor): KeysAndValues {
    const added = keys.size(2);
    const total = this.length + added;
    let buffers = this.#buffers.get(layer);
    if (!buffers || buffers[0].size(2) < total) {
      buffers = [this.#grow(buffers?.[0], keys, total), this.#grow(buffers?.[1], values, total)];
      this.#buffers.set(layer, buffers);
    }
    buffers[0].narrow(2, this.length, added).copy_(keys);
    buffers[1].narrow(2, this.length, added).copy_(values);
    return [buffers[0].narrow(2, 0, total), buffers[1].narrow(2, 0, total)];
  }

  /** @internal What `compute` gave when `layer` first asked: the keys and values of an encoder's output. */
  once(layer: Module, compute: () => KeysAndValues): KeysAndValues {
    if (!this.#constants.has(layer))
      this.#constants.set(layer, compute().map((tensor) => tensor.keep()) as KeysAndValues);
    return this.#constants.get(layer)!;
  }

  /** @internal Makes the rows `targets` copies of the rows `sources`, as beams that branch need. */
  copyRows(sources: Tensor, targets: Tensor): void {
    for (const buffer of [...this.#buffers.values()].flat()) {
      scope(() => {
        const filled = buffer.narrow(2, 0, this.length);
        filled.indexCopy_(0, targets, filled.indexSelect(0, sources));
      });
    }
  }

  /** Frees the memory now, and starts again from no tokens. */
  reset(): void {
    for (const buffer of [...this.#buffers.values()].flat()) buffer.dispose();
    this.#buffers.clear();
    this.#constants.clear();
    this.length = 0;
  }

  #grow(full: Tensor | undefined, like: Tensor, needed: number): Tensor {
    const [batch, heads, , headSize] = like.shape;
    const capacity = Math.max(needed, Math.min(this.maxLength, Math.max(2 * needed, LEAST_CAPACITY)));
    const buffer = like.newEmpty([batch, heads, capacity, headSize]).keep();
    if (full) scope(() => void buffer.narrow(2, 0, this.length).copy_(full.narrow(2, 0, this.length)));
    full?.dispose();
    return buffer;
  }
}
