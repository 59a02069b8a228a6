// Keeps the ranks' collectives in one order, however their computations differ. Before each transfer the ranks
// hold a round over Gloo, in which each says what it needs, and then all of them carry out every request. A rank that
// has finished its own work keeps attending until the others have too. So ranks may take different branches, skip a
// batch, or have different numbers of batches.
import { MisconfigurationError } from '../../common/errors';
import type { Meet } from '../../distributed';

const TRANSFERS = ['gather', 'reduce', 'publish'] as const;
const FINISHED = ['a step', 'a forward pass', 'a backward pass', 'its batches'] as const;

/** What a rank says in a round: that it needs a sharded unit moved, needs a batch-norm sum, or has finished. */
const INTENTS = [...TRANSFERS, 'normalize', ...FINISHED] as const;

type Intent = (typeof INTENTS)[number];
type Transfer = (typeof TRANSFERS)[number];

/** What a rank can have finished. */
export type Finished = (typeof FINISHED)[number];

/** A request is one double: an intent, and up to two units. */
const UNIT_RANGE = 2 ** 24;

/** Carries out the requests. Each takes the number of a unit, or of a batch-norm layer's topic. */
export interface Server {
  /** `wanted` says whether this rank asked for it. */
  gather(unit: number, wanted: boolean): void;
  reduce(unit: number): void;
  /** Replaces every rank's shards by the values that rank 0 has. */
  publish(unit: number): void;
  /** Takes part in a batch-norm sum that only other ranks have asked for. */
  normalize(topic: number): void;
}

function encode(intent: Intent, units: readonly number[]): number {
  const [first = -1, second = -1] = units;
  return INTENTS.indexOf(intent) + INTENTS.length * (first + 1 + UNIT_RANGE * (second + 1));
}

function decode(code: number): { intent: Intent; units: number[] } {
  const packed = Math.floor(code / INTENTS.length);
  const units = [(packed % UNIT_RANGE) - 1, Math.floor(packed / UNIT_RANGE) - 1];
  return { intent: INTENTS[code % INTENTS.length], units: units.filter((unit) => unit >= 0) };
}

const isTransfer = (intent: Intent): boolean => (TRANSFERS as readonly Intent[]).includes(intent);
const isBusy = (intent: Intent): boolean => isTransfer(intent) || intent === 'normalize';

/** One rank's part in the rounds. */
export class Rounds {
  /** Each part that makes requests adds its own methods. */
  readonly server: Partial<Server> = {};

  constructor(private readonly meet: Meet) {}

  /** Has a transfer started for each of up to two units. Only rank 0 is heard when it asks to publish. */
  ask(transfer: Transfer, units: readonly number[]): void {
    this.#hold(transfer, units);
  }

  /** Returns once every rank has reached the same batch-norm sum or has finished. The caller then starts that sum. */
  askToNormalize(topic: number): void {
    while (this.#hold('normalize', [topic]).some(isTransfer));
  }

  /** Serves the other ranks until they have finished too. A rank that is out of batches serves all their remaining steps. */
  settle(finished: Finished): void {
    for (;;) {
      const intents = this.#hold(finished, []);
      if (intents.some(isBusy)) continue;
      const other = intents.findIndex((intent) => intent !== finished);
      if (other < 0) return;
      if (intents.includes('a forward pass') || intents.includes('a backward pass')) {
        throw new MisconfigurationError(
          `The ranks are out of step: this one has finished ${finished}, but rank ${other} ${intents[other]}. ` +
            'With sharded gradients, all ranks must call manualBackward equally often.',
        );
      }
      if (finished === 'a step') return;
    }
  }

  #hold(intent: Intent, units: readonly number[]): Intent[] {
    const { server } = this;
    const requests = this.meet('a sharded parameter or synchronised batch norm', encode(intent, units)).map(
      decode,
    );
    const intents = requests.map((request) => request.intent);
    const asked = (kind: Intent, by = requests): Set<number> =>
      new Set(by.flatMap((request) => (request.intent === kind ? request.units : [])));
    for (const unit of asked('publish', requests.slice(0, 1))) server.publish?.(unit);
    for (const unit of asked('gather')) server.gather?.(unit, intent === 'gather' && units.includes(unit));
    for (const unit of asked('reduce')) server.reduce?.(unit);
    // A rank that needs a transfer may be on its way to the same layer, so the sum waits for it.
    const topics = intents.some(isTransfer) ? [] : [...asked('normalize')];
    if (topics.length > 1) {
      throw new MisconfigurationError(
        'syncBatchnorm: the ranks ran different batch-norm layers. All that do not skip a batch must run the same ones, in the same order.',
      );
    }
    if (topics.length > 0 && intent !== 'normalize') server.normalize?.(topics[0]);
    return intents;
  }
}
