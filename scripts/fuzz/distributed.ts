// Tries `torch.distributed` with ranks that are all in this process, and meet on loopback.
import { torch, type Tensor } from 'fulmen';
import { LOOPBACK } from '#lib/distributed/network';
import { functionsOf } from './functions';
import type { Subject } from './subject';
import { callText, Values } from './values';

const dist = torch.distributed;
const TIMEOUT = 2000;

type Pair = torch.distributed.ProcessGroup[];

function connectPair(): Promise<Pair> {
  const store = new dist.HashStore();
  const settings = { backend: 'gloo', store, ranks: [0, 1], timeout: TIMEOUT, address: LOOPBACK } as const;
  return Promise.all([0, 1].map((globalRank) => dist.ProcessGroup.connect({ ...settings, globalRank })));
}

/** Each method's arguments, as letters for the kinds in {@link onTwoRanks}. */
const COLLECTIVES = {
  broadcast: 'tr',
  allReduce: 'to',
  reduce: 'tro',
  allGather: 'lt',
  allGatherIntoTensor: 'wt',
  reduceScatterTensor: 'two',
  gather: 'ltr',
  scatter: 'tlr',
  allToAll: 'll',
  allToAllSingle: 'ww',
};

/** Both ranks pass equal arguments, since Gloo aborts on messages of unequal size, as docs/distributed.md says. */
function onTwoRanks(): Subject[] {
  let pair: Pair | undefined;
  const copy = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(copy) : value instanceof torch.Tensor ? value.clone() : value;

  return Object.entries(COLLECTIVES).map(([method, letters]) => ({
    name: `pair.${method}`,
    count: 100,
    async draw(pick) {
      const groups = (pair ??= await connectPair());
      const values = new Values(pick);
      const model = values.tensor();
      const tensor = (): Tensor => pick([model, model, model, model, values.tensor()]);
      const kinds: Record<string, () => unknown> = {
        t: tensor,
        l: () => values.list(tensor, pick([2, 2, 2, 2, 1])),
        w: () => pick([torch.stack([model, model]), torch.stack([model, model]).flatten(), tensor()]),
        r: () => pick([0, 1, values.int()]),
        o: () => pick(Object.values(dist.ReduceOp)),
      };
      const args = [...letters].map((letter) => kinds[letter]());
      const start = async (group: Pair[0]): Promise<void> => {
        await Reflect.apply(Reflect.get(group, method) as () => PromiseLike<void>, group, args.map(copy));
      };
      const run = async (): Promise<void> => {
        const started = groups.map(start);
        try {
          await Promise.all(started);
        } catch (error) {
          // A rank that refused has left the other waiting.
          pair = undefined;
          for (const group of groups) group.abort();
          throw error;
        }
      };
      return { text: callText(method, args), run };
    },
  }));
}

/** What takes a host, a path or a time to wait is left out: a drawn value must reach nothing outside. */
export async function distributed(): Promise<Subject[]> {
  const store = new dist.HashStore();
  await dist.initProcessGroup({ store, rank: 0, worldSize: 1, timeout: TIMEOUT });
  const waiting = ['get', 'getAsync', 'wait', 'waitAsync'];
  return [
    ...functionsOf('distributed', dist, ['initProcessGroup', 'destroyProcessGroup', 'recv', 'irecv']),
    ...functionsOf('Store', dist.Store.prototype, waiting, () => new dist.HashStore()),
    ...onTwoRanks(),
  ];
}
