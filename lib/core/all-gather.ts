// `allGather` and `allReduce` as a module and a Fabric offer them: on nested data, in any group, and with gradients.
import { nameArguments } from '../common/arguments';
import * as tree from '../common/tree';
import { describe } from '../common/values';
import { checkSameShape, gathered, meetOver, reduced, resolveGroup, type ProcessGroup } from '../distributed';
import { autograd, tensor, Tensor, type Device } from '../tensor';
import type { ReduceFx } from './step-output';
import type { Collectives } from './trainer-view';

/** Options of `allGather`. */
export interface AllGatherOptions {
  /** The ranks that take part. Default: all. */
  group?: ProcessGroup | null;
  /** Lets gradients flow back: each rank's tensor gets the sum of what all ranks' losses give it. */
  syncGrads?: boolean;
}

/** `Data`, with a tensor in place of each number and boolean in its arrays, objects and Maps. */
export type AsTensors<Data> = Data extends Tensor | number | bigint | boolean
  ? Tensor
  : Data extends ReadonlyMap<infer Key, infer Value>
    ? Map<Key, AsTensors<Value>>
    : Data extends object
      ? { -readonly [Key in keyof Data]: AsTensors<Data[Key]> }
      : Data;

/** Some ranks, and this one's place among them. */
interface Members extends Pick<Collectives, 'allGather' | 'reduce'> {
  rank: number;
}

/** Gives nothing where this process is the only member, or none. */
function membersOf(call: string, strategy: Collectives, given: unknown): Members | undefined {
  if (given == null) {
    if (strategy.worldSize === 1) return undefined;
    return {
      rank: strategy.globalRank,
      allGather: (own) => strategy.allGather(own),
      reduce: (own, op) => strategy.reduce(own, op),
    };
  }
  const group = resolveGroup(call, given);
  if (group.rank() < 0) return undefined;
  const device = group.settings.backend === 'gloo' ? 'cpu' : strategy.rootDevice;
  const checked = (own: Tensor): Tensor => (checkSameShape(meetOver(group, device), call, own), own);
  return {
    rank: group.rank(),
    allGather: (own) => gathered(checked(own), group, device).to(strategy.rootDevice),
    reduce: (own, op = 'mean') => reduced(checked(own), op, group, device).to(strategy.rootDevice),
  };
}

type GatherCtx = autograd.FunctionCtx & { members: Members; device: Device };

class AllGather extends autograd.Function {
  static forward(ctx: GatherCtx, own: Tensor, members: Members): Tensor {
    Object.assign(ctx, { members, device: own.device });
    return members.allGather(own);
  }

  static backward({ members, device }: GatherCtx, gradient: Tensor): Tensor {
    return members.reduce(gradient, 'sum').select(0, members.rank).to(device);
  }
}

function mapData<Data>(
  call: string,
  data: Data,
  device: Device,
  change: (own: Tensor) => Tensor,
): AsTensors<Data> {
  return tree.map(data, (leaf) => {
    if (leaf instanceof Tensor) return change(leaf);
    if (typeof leaf === 'number' || typeof leaf === 'bigint') return change(tensor(leaf, { device }));
    if (typeof leaf === 'boolean') return change(tensor(leaf, { dtype: 'uint8', device }));
    if (leaf == null || typeof leaf === 'string') return leaf;
    throw new TypeError(
      `${call}: expected tensors and numbers in arrays, objects and Maps, received ${describe(leaf)}. Use the strategy's allGatherObject.`,
    );
  }) as AsTensors<Data>;
}

/** Stacks every rank's version of each tensor in `data`. In one process, tensors stay as they are. */
export function allGather<Data>(
  call: string,
  strategy: Collectives,
  data: Data,
  args: readonly unknown[],
): AsTensors<Data> {
  const { group, syncGrads } = nameArguments<AllGatherOptions>(call, args, ['group', 'syncGrads']);
  const members = membersOf(call, strategy, group);
  return mapData(call, data, strategy.rootDevice, (own) => {
    if (!members) return group ? own : strategy.allGather(own);
    return syncGrads ? AllGather.apply(own, members) : members.allGather(own);
  });
}

/** Combines every rank's version of each tensor in `data`. */
export function allReduce<Data>(
  call: string,
  strategy: Collectives,
  data: Data,
  group: unknown,
  op: ReduceFx,
): AsTensors<Data> {
  const members = membersOf(call, strategy, group);
  return mapData(call, data, strategy.rootDevice, (own) => members?.reduce(own, op) ?? own);
}
