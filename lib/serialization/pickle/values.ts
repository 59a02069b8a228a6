// A pickle as inert data. Where Python would import a name or call it, this only notes that it was asked for.

/** Anything that a pickle can describe. `number` and `bigint` are Python's `int`. */
export type Pickled =
  | null
  | boolean
  | number
  | bigint
  | string
  | PickledFloat
  | PickledBytes
  | PickledSequence
  | PickledDict
  | PickledGlobal
  | PickledCall
  | PickledPersistentId;

/**
 * The least bytes in which a `bigint` is written. No safe integer needs as many, and Python pads none, so the
 * width tells the two apart while Python reads both as `int`.
 */
export const BIGINT_BYTES = 8;

/** A `float`, kept apart from `int` because `2.0` and `2` are one number in JavaScript. */
export interface PickledFloat {
  kind: 'float';
  value: number;
}

/** `bytes` or a `bytearray`. */
export interface PickledBytes {
  kind: 'bytes';
  value: Uint8Array;
}

/** A `list`, `tuple` or `set`. */
export interface PickledSequence {
  kind: 'list' | 'tuple' | 'set';
  items: Pickled[];
}

/** A `dict`, whose `items` are keys and values in turn. */
export interface PickledDict {
  kind: 'dict';
  items: Pickled[];
}

/** A class, function or constant, as `module.name`. */
export interface PickledGlobal {
  kind: 'global';
  name: string;
}

/** The object that `callee(*args)` would give, with the items and the state that it would then be given. */
export interface PickledCall {
  kind: 'call';
  callee: string;
  args: Pickled[];
  items: Pickled[];
  /** Whether `items` are keys and values in turn, as a dict's are. */
  isKeyed?: boolean;
  state?: Pickled;
}

/** A reference to something outside the pickle: in PyTorch's files, a storage. */
export interface PickledPersistentId {
  kind: 'persistent';
  id: Pickled;
}

type Compound = Extract<Pickled, object>;

/** Whether `value` is of one of `kinds`. */
export function isKind<K extends Compound['kind']>(
  value: Pickled | undefined,
  ...kinds: K[]
): value is Compound & { kind: K } {
  return typeof value === 'object' && value !== null && kinds.includes(value.kind as K);
}

/** The tuple of `items`. */
export function pickledTuple(items: Pickled[]): PickledSequence {
  return { kind: 'tuple', items };
}

/** The call `callee(*args)`. */
export function pickledCall(callee: string, ...args: Pickled[]): PickledCall {
  return { kind: 'call', callee, args, items: [] };
}
