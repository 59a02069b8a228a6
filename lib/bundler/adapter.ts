// What the plugin needs from each bundler.
import type { UnpluginOptions } from 'unplugin';
import type { Location } from './rewrite';

/** Fulmen's entry points. They stay external, because Fulmen finds its addons and workers beside its own files. */
export const FULMEN = /^fulmen(\/|$)/;

/** The part of the plugin that differs between bundlers. */
export interface Adapter {
  /** Where the running program will find `file`. `context` is the `this` of the bundler's transform hook. */
  locate(file: string, context: object): Location;
  /** The hooks that leave Fulmen external, and emit what `locate` has promised. */
  hooks: Partial<UnpluginOptions>;
}
