// A buffer's field is an accessor, so that a tensor which is assigned to it inside a `torch.scope` outlives the scope.
import { camelCase } from '../common/names';
import { Parameter, Tensor } from '../tensor';
import { beforeFreeing, runBeforeFreeing } from '../tensor/memory';
import type { Module } from './module';

/** Whether `value` can be a buffer. */
export const isBufferValue = (value: unknown): value is Tensor | null =>
  value === null || (value instanceof Tensor && !(value instanceof Parameter));

/** Makes each of `fields` read and write one buffer. */
export function defineBuffer(module: Module, fields: string[], initial: Tensor | null): void {
  let buffer: unknown = initial?.keep() ?? null;
  const get = (): unknown => buffer;
  const set = (value: unknown): void => void (buffer = value instanceof Tensor ? value.keep() : value);
  for (const field of fields)
    Object.defineProperty(module, field, { enumerable: true, configurable: true, get, set });
}

/**
 * Implements {@link Module.registerBuffer}. In `runningMean = this.registerBuffer('running_mean', …)`, JavaScript
 * defines a plain field after the call has returned. So that field becomes the buffer's a little later.
 */
export function addBuffer(module: Module, name: string, tensor: Tensor | null): void {
  runBeforeFreeing();
  if (Object.getOwnPropertyDescriptor(module, name)?.set) Reflect.set(module, name, tensor);
  else defineBuffer(module, [name], tensor);
  const candidates = Object.hasOwn(module, camelCase(name)) ? [name] : [camelCase(name), name];
  beforeFreeing.push(() => {
    for (const field of Object.isSealed(module) ? [] : candidates) {
      const value: unknown = Object.getOwnPropertyDescriptor(module, field)?.value;
      if (!isBufferValue(value) || (field !== name && Object.hasOwn(module._buffers, field))) continue;
      // Either name may have been assigned to in the meantime.
      return defineBuffer(
        module,
        [name, field],
        value === tensor ? (Reflect.get(module, name) as Tensor) : value,
      );
    }
  });
}

/** Makes the buffers of a module whose fields were copied one by one into accessors again. */
export function redefineBuffers(module: Module): void {
  for (const name of Object.keys(module._buffers).filter((each) => Object.hasOwn(module, each))) {
    const buffer = Reflect.get(module, name) as Tensor | null;
    const fields = [name, camelCase(name)].filter((field) => Reflect.get(module, field) === buffer);
    defineBuffer(module, fields, buffer);
  }
}
