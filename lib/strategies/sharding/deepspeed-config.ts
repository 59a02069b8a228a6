// Reads DeepSpeed's JSON configuration: what it says of ZeRO, precision, clipping and accumulation.
import { readFileSync, statSync } from 'node:fs';
import type { GradScalerOptions } from '../../amp';
import { checkChoice } from '../../common/arguments';
import { messageOf, MisconfigurationError } from '../../common/errors';
import { checkRange, checkWhole } from '../../common/ranges';
import { describe, isPlainObject } from '../../common/values';
import { warn } from '../../common/warn';
import { checkLocal } from '../../storage';

const CALL = 'new DeepSpeedStrategy';
const MAX_FILE_BYTES = 2 ** 20;

/** The sections that are read key by key. Any other object counts as one key. */
const SECTIONS = new Set([
  'fp16',
  'bf16',
  'zero_optimization',
  'zero_optimization.offload_optimizer',
  'zero_optimization.offload_param',
]);

/** Keys that would change what is learnt, so that ignoring them would train another model than was meant. */
const REFUSED = ['optimizer', 'scheduler'];

/** A growth interval that no run reaches. */
const NEVER = 2 ** 31 - 1;

/** Where something is offloaded to. */
export type OffloadDevice = 'cpu' | 'nvme';

/** What a configuration asks for. What it leaves open is absent. */
export interface DeepSpeedConfig {
  stage?: 1 | 2 | 3;
  /** `'none'` keeps it on the device. */
  optimizerDevice?: OffloadDevice | 'none';
  parameterDevice?: OffloadDevice | 'none';
  nvmePath?: string;
  bucketSize?: number;
  precision?: '16-mixed' | 'bf16-mixed';
  scaler?: GradScalerOptions;
  gradientClipping?: number;
  accumulation?: number;
}

/** The values of a configuration under their dotted keys. Each is taken out as it is read. */
class Keys {
  readonly #values = new Map<string, unknown>();

  constructor(config: Record<string, unknown>) {
    this.#add(config, '');
  }

  get unread(): string[] {
    return [...this.#values.keys()];
  }

  take<T>(key: string, check: (name: string, value: unknown) => T): T | undefined {
    const value = this.#values.get(key);
    this.#values.delete(key);
    return value === undefined ? undefined : check(`the config's ${key}`, value);
  }

  /** `'auto'` leaves a value to the training framework. */
  #add(section: Record<string, unknown>, prefix: string): void {
    for (const [name, value] of Object.entries(section)) {
      const key = prefix + name;
      if (SECTIONS.has(key) && isPlainObject(value)) this.#add(value, `${key}.`);
      else if (value !== 'auto' && value != null) this.#values.set(key, value);
    }
  }
}

const whole = (min: number, max?: number) => (name: string, value: unknown) =>
  checkWhole(CALL, name, value, min, max);
const amount = (name: string, value: unknown): number => checkRange(CALL, name, value);
const device = (name: string, value: unknown) => checkChoice(CALL, name, value, ['none', 'cpu', 'nvme']);

function typed<T>(type: 'boolean' | 'string'): (name: string, value: unknown) => T {
  return (name, value) => {
    if (typeof value === type) return value as T;
    throw new TypeError(`${CALL}: ${name} must be a ${type}, received ${describe(value)}.`);
  };
}

function readJson(path: string): unknown {
  try {
    const file = statSync(path);
    if (!file.isFile() || file.size > MAX_FILE_BYTES) throw new Error('It is not a file of at most 1 MiB.');
    return JSON.parse(new TextDecoder().decode(readFileSync(path)));
  } catch (error) {
    throw new MisconfigurationError(
      `${CALL}: the config '${path}' cannot be read as JSON. ${messageOf(error)}`,
    );
  }
}

function readZero(keys: Keys): DeepSpeedConfig {
  const zero = <T>(key: string, check: (name: string, value: unknown) => T): T | undefined =>
    keys.take(`zero_optimization.${key}`, check);
  const stage = zero('stage', whole(0, 3)) as DeepSpeedConfig['stage'] | 0;
  if (stage === 0) throw new MisconfigurationError(`${CALL}: stage 0 shards nothing. Use strategy: 'ddp'.`);
  const sizes = ['reduce_bucket_size', 'allgather_bucket_size'].flatMap((key) => zero(key, whole(1)) ?? []);
  const paths = ['offload_optimizer', 'offload_param'].flatMap(
    (key) => zero(`${key}.nvme_path`, typed<string>('string')) ?? [],
  );
  if (new Set(paths).size > 1)
    warn(`${CALL}: the config's offload_param.nvme_path has no effect here. All files go to '${paths[0]}'.`);
  const oldOffload = zero('cpu_offload', typed<boolean>('boolean')) ? 'cpu' : undefined;
  return {
    stage,
    optimizerDevice: zero('offload_optimizer.device', device) ?? oldOffload,
    parameterDevice: zero('offload_param.device', device),
    nvmePath: paths.at(0) && checkLocal(CALL, 'nvme_path', paths[0]),
    bucketSize: sizes.length > 0 ? Math.min(...sizes) : undefined,
  };
}

function readPrecision(keys: Keys): DeepSpeedConfig {
  const [half, brain] = ['fp16.enabled', 'bf16.enabled'].map((key) =>
    keys.take(key, typed<boolean>('boolean')),
  );
  const fixedScale = keys.take('fp16.loss_scale', amount);
  const power = keys.take('fp16.initial_scale_power', whole(0, 127));
  const growthInterval = keys.take('fp16.loss_scale_window', whole(1, NEVER));
  if (half && brain)
    throw new MisconfigurationError(`${CALL}: the config enables both fp16 and bf16. Keep one.`);
  if (!half) return brain ? { precision: 'bf16-mixed' } : {};
  const scaler = fixedScale
    ? { initScale: fixedScale, growthInterval: NEVER }
    : { initScale: 2 ** (power ?? 16), growthInterval: growthInterval ?? 1000 };
  return { precision: '16-mixed', scaler };
}

/** Reads a configuration, or the JSON file at a path. It warns of every key that it cannot honour. */
export function readDeepSpeedConfig(source: unknown): DeepSpeedConfig {
  const config = typeof source === 'string' ? readJson(source) : source;
  if (!isPlainObject(config)) {
    throw new TypeError(
      `${CALL}: config must be an object or the path of one in JSON, received ${describe(config)}.`,
    );
  }
  for (const key of REFUSED) {
    if (config[key] == null) continue;
    throw new MisconfigurationError(
      `${CALL}: the config's '${key}' cannot be honoured. Remove it, and use configureOptimizers.`,
    );
  }
  const keys = new Keys(config);
  const read = {
    ...readZero(keys),
    ...readPrecision(keys),
    gradientClipping: keys.take('gradient_clipping', amount),
    accumulation: keys.take('gradient_accumulation_steps', whole(1)),
  };
  if (keys.unread.length > 0)
    warn(`${CALL}: these keys of the config have no effect here: ${keys.unread.join(', ')}.`);
  return read;
}
