// Saving and loading a module's tensors by name. A load is checked whole before anything is written.
import { camelCase } from '../common/names';
import { describe, isPlainObject } from '../common/values';
import { types } from 'node:util';
import { noGrad, Parameter, Tensor } from '../tensor';
import { hooksOf } from './hooks';
import { beforeLoad, replaceTensors, walk } from './members';
import type { Module } from './module';

/** A module's parameters and persistent buffers under their dotted names. */
export type StateDict = Record<string, Tensor>;

/**
 * Renames the keys of a state dict to the module's. A table's entry matches a whole key or its leading dotted
 * part, the longest first. `null` drops the tensor, and `undefined` leaves its key alone.
 */
export type KeyMap = Readonly<Record<string, string | null>> | ((key: string) => string | null | undefined);

/** Options of {@link Module.loadStateDict}. */
export interface LoadStateDictOptions {
  /** Whether a missing or unexpected key is an error. Default `true`. */
  strict?: boolean;
  /** Takes the given tensors, with their dtype and device, in place of copying their values. */
  assign?: boolean;
  keyMap?: KeyMap | null;
}

/** The keys that a load left over on either side. */
export interface IncompatibleKeys {
  /** The module's keys that the state lacks. */
  missingKeys: string[];
  /** The state's keys that the module lacks. */
  unexpectedKeys: string[];
}

const EXTRA_STATE = '_extra_state';
const MAX_LISTED = 12;

/** Weights older than batch norm's counter, and most that were converted from elsewhere, come without it. */
const isOptional = (key: string): boolean => /(^|\.)num_batches_tracked$/.test(key);

/** Implements {@link Module.stateDict}. */
export function saveState(root: Module, rootPrefix: string, keepVars: boolean): StateDict {
  const state: StateDict = {};
  walk(
    root,
    {
      enter(module, prefix) {
        for (const hook of hooksOf(module).stateDictPre) hook(module, prefix);
      },
      tensor({ value, persistent }, key) {
        if (persistent) state[key] = keepVars ? value : value.detach();
      },
      leave(module, prefix) {
        if (module.getExtraState) state[prefix + EXTRA_STATE] = module.getExtraState();
        for (const hook of hooksOf(module).stateDictPost) hook(module, state, prefix);
      },
    },
    rootPrefix,
  );
  return state;
}

function mapKey(key: string, keyMap: KeyMap): string | null | undefined {
  if (typeof keyMap === 'function') return keyMap(key);
  for (let end = key.length; end > 0; end = key.lastIndexOf('.', end - 1)) {
    const head = key.slice(0, end);
    if (!Object.hasOwn(keyMap, head)) continue;
    const renamed = keyMap[head];
    return renamed === null ? null : renamed + key.slice(renamed === '' ? end + 1 : end);
  }
  return undefined;
}

/** A copy of `state` under the module's names, which hooks are free to change. */
function renameKeys(call: string, state: unknown, keyMap: KeyMap | null): StateDict {
  if (!types.isMap(state) && !isPlainObject(state)) {
    throw new TypeError(`${call}: expected an object of tensors, received ${describe(state)}.`);
  }
  if (keyMap !== null && typeof keyMap !== 'function' && !isPlainObject(keyMap)) {
    throw new TypeError(`${call}: keyMap must be a function or an object, received ${describe(keyMap)}.`);
  }
  const renamed = Object.create(null) as Record<string, unknown>;
  for (const [given, value] of types.isMap(state) ? state : Object.entries(state)) {
    const mapped = keyMap ? mapKey(String(given), keyMap) : undefined;
    if (mapped === null) continue;
    const key = mapped ?? String(given);
    if (key in renamed) throw new Error(`${call}: keyMap gives two tensors the one key '${key}'.`);
    renamed[key] = value;
  }
  return renamed as StateDict;
}

function list(items: readonly string[], separator: string): string {
  const more = items.length > MAX_LISTED ? `${separator}and ${items.length - MAX_LISTED} more` : '';
  return items.slice(0, MAX_LISTED).join(separator) + more;
}

function keyProblems({ missingKeys, unexpectedKeys }: IncompatibleKeys): string[] {
  const problems: string[] = [];
  if (missingKeys.length > 0) problems.push(`Missing keys: ${list(missingKeys, ', ')}.`);
  if (unexpectedKeys.length > 0) problems.push(`Unexpected keys: ${list(unexpectedKeys, ', ')}.`);
  if (problems.length === 0) return problems;
  const missing = new Set(missingKeys.map(camelCase));
  const advice = unexpectedKeys.includes('state_dict')
    ? "This looks like a whole checkpoint: pass its 'state_dict'."
    : unexpectedKeys.some((key) => missing.has(camelCase(key)))
      ? 'Some differ only as snake_case from camelCase: spell those fields as the keys do, or pass a keyMap.'
      : 'Pass a keyMap to rename keys, or { strict: false } to load those that match.';
  return [...problems, advice];
}

function valueProblem(key: string, source: unknown, target: Tensor, assign: boolean): string[] {
  if (!(source instanceof Tensor)) return [`${key} must be a tensor, received ${describe(source)}.`];
  const [given, expected] = [source.shape.join(', '), target.shape.join(', ')];
  if (given !== expected)
    return [`Size mismatch for ${key}: received [${given}], the module has [${expected}].`];
  if (!assign && target.device === 'meta' && source.device !== 'meta') {
    return [`${key} is on the meta device, which holds no data: pass { assign: true }.`];
  }
  return [];
}

/** Implements {@link Module.loadStateDict}. */
export function loadState(
  root: Module,
  given: unknown,
  options: Required<LoadStateDictOptions>,
): IncompatibleKeys {
  const call = `${root.constructor.name}.loadStateDict`;
  const state = renameKeys(call, given, options.keyMap);
  const targets = new Map<string, Tensor>();
  const extras = new Map<string, Module>();
  const modules: Module[] = [];
  walk(root, {
    enter(module, prefix) {
      module[beforeLoad](state, prefix);
      for (const hook of hooksOf(module).loadPre) hook(module, state, prefix);
      if (module.setExtraState) extras.set(prefix + EXTRA_STATE, module);
    },
    tensor: ({ value, persistent }, key) => persistent && targets.set(key, value),
    leave: (module) => modules.push(module),
  });

  const keys = {
    missingKeys: [...targets.keys(), ...extras.keys()].filter((key) => !(key in state) && !isOptional(key)),
    unexpectedKeys: Object.keys(state).filter((key) => !targets.has(key) && !extras.has(key)),
  };
  const matched = [...targets].filter(([key]) => key in state);
  const fail = (problems: string[]): void => {
    if (problems.length > 0) throw new Error(`${call}: the state does not fit.\n  ${list(problems, '\n  ')}`);
  };
  // A post hook may forgive keys, so with one the keys are judged only after it has run.
  const forgiving = modules.some((module) => hooksOf(module).loadPost.length > 0);
  fail([
    ...(options.strict && !forgiving ? keyProblems(keys) : []),
    ...matched.flatMap(([key, target]) => valueProblem(key, state[key], target, options.assign)),
  ]);

  if (options.assign) {
    const adopt = (source: Tensor, target: Tensor): Tensor =>
      target instanceof Parameter ? new Parameter(source, target.requiresGrad) : source.detach();
    replaceTensors(root, new Map(matched.map(([key, target]) => [target, adopt(state[key], target)])));
  } else {
    noGrad(() => matched.forEach(([key, target]) => target.copy_(state[key])));
  }
  for (const [key, module] of extras) if (key in state) module.setExtraState?.(state[key]);
  for (const module of modules) for (const hook of hooksOf(module).loadPost) hook(module, keys);
  if (options.strict) fail(keyProblems(keys));
  return keys;
}

/** Adds to `state` the other names of each tied parameter of `module`, because a safetensors file has only one. */
export function completeTies(module: Module, state: StateDict): void {
  const names = module.namedParameters({ removeDuplicate: false });
  const given = new Map<Tensor, Tensor>(
    names.flatMap(([key, parameter]) => (key in state ? [[parameter, state[key]]] : [])),
  );
  for (const [key, parameter] of names) if (given.has(parameter)) state[key] ??= given.get(parameter)!;
}
