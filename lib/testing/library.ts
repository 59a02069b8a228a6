// The rest of Fulmen, as this folder sees it. A test file must load where libtorch is missing, so that it can skip.
/* eslint-disable @typescript-eslint/no-require-imports -- an import cannot be caught */
import type * as Core from '../core';
import type * as Fulmen from '../index';
import { SetupError } from '../runtime';
import type * as Devices from '../tensor/cuda/devices';
import type * as Equality from '../tensor/equality';

/** Stands for any class, function or namespace. It can be extended, and throws `error` once it is used. */
function unusable(error: SetupError): unknown {
  const standIn: unknown = new Proxy(
    function () {
      throw error;
    },
    {
      get: (target, key): unknown =>
        typeof key === 'symbol' || key in target ? Reflect.get(target, key) : standIn,
    },
  );
  return standIn;
}

function load(): { modules: unknown; error?: SetupError } {
  try {
    return {
      modules: {
        fulmen: require('../index') as unknown,
        devices: require('../tensor/cuda/devices') as unknown,
        equality: require('../tensor/equality') as unknown,
      },
    };
  } catch (error) {
    if (!(error instanceof SetupError)) throw error;
    return { modules: unusable(error), error };
  }
}

const { modules, error } = load();

/** @internal Why Fulmen does not load on this machine, if it does not. */
export const setupError = error;

/** @internal */
export const { fulmen, devices, equality } = modules as {
  fulmen: typeof Fulmen;
  devices: typeof Devices;
  equality: typeof Equality;
};

/** The `LightningModule` of `fulmen`. */
export const LightningModule: typeof Core.LightningModule = fulmen.LightningModule;
