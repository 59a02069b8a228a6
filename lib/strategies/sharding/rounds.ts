// Keeps the ranks' collectives in one order, however their computations differ. Before each transfer the ranks
// hold a round, in which each says what it needs, and then all of them carry out every request. A rank that has
// finished its own work keeps attending until the others have too. So ranks may take different branches, skip a
// batch, or have different numbers of batches.
import { MisconfigurationError } from '../../common/errors';
import type { RankGroup } from '../processes/rank-group';

/** What a rank says in a round. The first three ask for a transfer, and the rest say that it has finished. */
const INTENTS = [
  'gather',
  'reduce',
  'publish',
  'a step',
  'a forward pass',
  'a backward pass',
  'its batches',
] as const;

type Intent = (typeof INTENTS)[number];
type Transfer = 'gather' | 'reduce' | 'publish';

/** What a rank can have finished. */
export type Finished = Exclude<Intent, Transfer>;

/** A request is one double: an intent, and up to two units. */
const UNIT_RANGE = 2 ** 24;

/** Carries out transfers of the unit with a given number. */
export interface Server {
  /** `wanted` says whether this rank asked for it. */
  gather(unit: number, wanted: boolean): void;
  reduce(unit: number): void;
  /** Replaces every rank's shards by the values that rank 0 has. */
  publish(unit: number): void;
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

const isBusy = (intent: Intent): boolean => INTENTS.indexOf(intent) <= INTENTS.indexOf('publish');

/** One rank's part in the rounds. */
export class Rounds {
  constructor(
    private readonly ranks: RankGroup,
    private readonly server: Server,
  ) {}

  /** Has a transfer started for each of up to two units. Only rank 0 is heard when it asks to publish. */
  ask(transfer: Transfer, units: readonly number[]): void {
    this.#hold(transfer, units);
  }

  /** Serves the other ranks until they have finished too. One that is out of batches also outlasts their steps. */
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
    const requests = this.ranks.meet('the use of a sharded parameter', encode(intent, units)).map(decode);
    const asked = (transfer: Transfer, by = requests): Set<number> =>
      new Set(by.flatMap((request) => (request.intent === transfer ? request.units : [])));
    for (const unit of asked('publish', requests.slice(0, 1))) this.server.publish(unit);
    for (const unit of asked('gather')) this.server.gather(unit, intent === 'gather' && units.includes(unit));
    for (const unit of asked('reduce')) this.server.reduce(unit);
    return requests.map((request) => request.intent);
  }
}
