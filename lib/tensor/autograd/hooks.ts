// Hooks on tensors, which the backward pass calls.
import { describe } from '../../common/values';
import { native } from '../native';
import { adopt, defineMethods, Tensor } from '../tensor';

/** Removes the hook that it was returned for. */
export interface RemovableHandle {
  /** Removes the hook. */
  remove(): void;
}

declare module '../tensor' {
  interface Tensor {
    /** Calls `hook` with each gradient computed for this tensor. A tensor that it returns replaces that gradient. */
    registerHook(hook: (gradient: Tensor) => unknown): RemovableHandle;
    /** Calls `hook` with this leaf each time its `grad` has been updated. */
    registerPostAccumulateGradHook(hook: (leaf: Tensor) => void): RemovableHandle;
  }
}

/** The hooks that were registered through each object and not yet removed. */
const hooked = new WeakMap<Tensor, Set<RemovableHandle>>();

/** How many hooks have been registered through `tensor` and not removed. */
export function countTensorHooks(tensor: Tensor): number {
  return hooked.get(tensor)?.size ?? 0;
}

function counted(tensor: Tensor, remove: () => void): RemovableHandle {
  const handles = hooked.get(tensor) ?? new Set();
  const handle = {
    remove(): void {
      if (handles.delete(handle)) remove();
    },
  };
  hooked.set(tensor, handles.add(handle));
  return handle;
}

function checkHook(call: string, hook: unknown): void {
  if (typeof hook !== 'function')
    throw new TypeError(`${call}: expected a function, received ${describe(hook)}.`);
}

/** Calls `callback` when the backward pass that is running now has finished. Call it from a hook. */
export function queueCallback(callback: () => void): void {
  native.afterBackward(callback);
}

/** `registerPostAccumulateGradHook` for the library's own hooks, which no copy needs. Gives the function that removes it. */
export function onAccumulated(leaf: Tensor, hook: () => void): () => void {
  const id = native.addAccumulateHook(leaf.handle, hook);
  return () => {
    if (!leaf.isDisposed) native.removeAccumulateHook(leaf.handle, id);
  };
}

defineMethods({
  registerHook(hook) {
    checkHook('Tensor.registerHook', hook);
    const registered = native.addGradHook(this.handle, (gradient) => {
      // Anything else is ignored, so that `(g) => seen.push(g)` is a hook that only looks.
      const result = hook(adopt(gradient));
      return result instanceof Tensor ? result.handle : null;
    });
    return counted(this, () => native.removeGradHook(registered));
  },

  registerPostAccumulateGradHook(hook) {
    checkHook('Tensor.registerPostAccumulateGradHook', hook);
    const remove = onAccumulated(this, () => void hook(this));
    return counted(this, remove);
  },
});
