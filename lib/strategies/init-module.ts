// What `initModule` does under every strategy, for a Trainer and for a Fabric.
import { bindContext } from '../common/arguments';
import { deferInit } from '../nn/deferred-init';
import type { Strategy } from './strategy';

/** Options of `initModule`. */
export interface InitModuleOptions {
  /** Has the functions of `nn.init` do nothing, for a model whose weights will all be loaded. Default: false. */
  emptyInit?: boolean | null;
}

/** The function among the arguments of `initModule`, made to build in the dtype of the strategy's precision. */
export function builderOf<T>(call: string, { precisionPlugin }: Strategy, args: readonly unknown[]): () => T {
  const { body, emptyInit } = bindContext<InitModuleOptions, () => T>(call, args, { emptyInit: null });
  // In an array, a promise passes through. Initialisers after its first `await` then run as ever.
  const buildEmpty = (): T => deferInit(() => [body()])[0][0];
  return () => precisionPlugin.initContext(emptyInit ? buildEmpty : body);
}
