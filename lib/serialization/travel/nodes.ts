// The tree that `serialize` makes of an object graph. An object appears in full where it is first met, with
// an id, and as a `ref` to that id everywhere after.
import type { Device } from '../../tensor';
import type { View } from '../storage';

/** A value on its way. Primitives stand for themselves. */
export type TravelNode = null | undefined | boolean | number | bigint | string | CompoundNode;

/** Field names with their values. */
export type Fields = [name: string, value: TravelNode][];

/** A value that is not a primitive. */
export type CompoundNode =
  | { kind: 'ref'; id: number }
  /** A class or function, by its place in the manifest's `definitions`. */
  | { kind: 'definition'; index: number }
  /** What the constructor of an enclosing object puts in this place, such as an arrow function. */
  | { kind: 'rebuilt' }
  | { kind: 'array'; id: number; items: TravelNode[]; tuple: boolean }
  | { kind: 'set'; id: number; items: TravelNode[] }
  | { kind: 'map'; id: number; entries: [TravelNode, TravelNode][] }
  | { kind: 'object'; id: number; fields: Fields }
  /** A date, a regular expression, an error or an ArrayBuffer, which V8 copies. */
  | { kind: 'cloned'; id: number; value: object }
  | { kind: 'bytes'; id: number; type: string; bytes: Uint8Array }
  | { kind: 'url'; id: number; href: string }
  | TensorNode
  | InstanceNode;

/** A view of one of the manifest's `storages`. */
export interface TensorNode {
  kind: 'tensor';
  id: number;
  storage: number;
  view: View;
  requiresGrad: boolean;
  parameter: boolean;
}

/** An instance of a class. */
export interface InstanceNode {
  kind: 'instance';
  id: number;
  /** Its class among the definitions. Absent when the constructor of an enclosing object makes it. */
  definition?: number;
  /** Whether its constructor runs. After `'try'`, a constructor that throws leaves the fields to do it all. */
  construct: 'never' | 'try' | 'always';
  args: TravelNode[];
  fields: Fields;
  /** What each `getState` of its rules gave. */
  states: TravelNode[];
  /** The `stateDict()` of a user's class with `#private` fields. */
  stateDict?: TravelNode;
}

/** A class or function: one of Fulmen's, or an export of a user's file. */
export type Definition = { builtIn: string } | (Whereabouts & { name: string; token: string });

/** Where a user's class or function is. With no `export`, it is the export that has its name. */
export interface Whereabouts {
  /** The path of the file to import. */
  source: string;
  export?: string;
  /** Where that file is a table that `fulmen/bundler` made, the key of the module in it. */
  module?: string;
}

/** Everything but the tensors' data, which follows it in the order of `storages`. */
export interface Manifest {
  root: TravelNode;
  definitions: Definition[];
  storages: { length: number; device: Device }[];
}
