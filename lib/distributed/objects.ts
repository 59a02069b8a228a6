// Collectives on small objects: whatever `serialize` takes. The tensors inside arrive on the CPU. Each takes
// several rounds, so await it before you start another collective on the same group.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe, isArray } from '../common/values';
import { deserialize, serialize } from '../serialization';
import { empty, fromBytes, Scope, tensor, zeros, type Tensor } from '../tensor';
import type { ProcessGroup } from './process-group';
import { getGroupRank, resolveGroup } from './world';

/** Tells all members one number from each. */
export type Announce = (size: number) => Promise<number[]>;

/** Stands for a member with nothing to say. */
export const nothing = Symbol('nothing');

const deviceOf = (group: ProcessGroup): 'cpu' | 'cuda' =>
  group.settings.backend === 'nccl' ? 'cuda' : 'cpu';

/** Gathers `input` from every member, and reads the rows of the result. */
async function gatherRows<T>(group: ProcessGroup, make: () => Tensor, read: (rows: Tensor) => T): Promise<T> {
  const scope = new Scope();
  try {
    const input = scope.run(() => make().to(deviceOf(group)));
    const { dtype, device } = input;
    const rows = scope.run(() => empty([group.size() * input.numel()], { dtype, device }));
    await group.allGatherIntoTensor(rows, input);
    return scope.run(() => read(rows));
  } finally {
    scope.close();
  }
}

/** Every member's value, in the order of their ranks. Where a member passed {@link nothing}, so does the result. */
export async function exchangeObjects(
  call: string,
  group: ProcessGroup,
  value: unknown,
  announce: Announce = (size) =>
    gatherRows(
      group,
      () => tensor([size], { dtype: 'int64' }),
      (rows) => rows.tolist<number[]>(),
    ),
): Promise<unknown[]> {
  const own = value === nothing ? new Uint8Array() : await serialize(value, { call });
  const sizes = await announce(own.length);
  const width = sizes.reduce((a, b) => Math.max(a, b));
  const padded = (): Tensor => {
    const row = zeros([width], { dtype: 'uint8' });
    row.narrow(0, 0, own.length).copy_(fromBytes(own, 'uint8', [own.length]));
    return row;
  };
  const bytes = await gatherRows(group, padded, (rows) => rows.toBytes());
  const values: unknown[] = [];
  for (const [rank, size] of sizes.entries()) {
    const sent = bytes.subarray(rank * width, rank * width + size);
    values.push(
      rank === group.rank() ? value : size === 0 ? nothing : await deserialize(sent, { mapLocation: 'cpu' }),
    );
  }
  return values;
}

interface InGroup {
  group?: ProcessGroup | null;
}

function fill<T>(call: string, list: T[], values: readonly unknown[]): T[] {
  if (!isArray(list)) throw new TypeError(`${call}: expected an array to fill, received ${describe(list)}.`);
  list.length = 0;
  for (const value of values) list.push(value as T);
  return list;
}

/** Fills `objectList` with every rank's `object`, and resolves to it. */
export async function allGatherObject<T>(
  objectList: T[],
  object: T,
  ...args: Arguments<InGroup, ['group']>
): Promise<T[]> {
  const call = 'allGatherObject';
  const group = resolveGroup(call, bindArguments<InGroup>(call, args, { group: null }).group);
  return group.rank() < 0 ? objectList : fill(call, objectList, await exchangeObjects(call, group, object));
}

type GatherOptions<T> = InGroup & { objectGatherList?: T[] | null; dst?: number };

/** As {@link allGatherObject} on rank `dst`. On the others it resolves to `null`. */
export async function gatherObject<T>(
  object: T,
  ...args: Arguments<GatherOptions<T>, ['objectGatherList', 'dst', 'group']>
): Promise<T[] | null> {
  const call = 'gatherObject';
  const options = bindArguments<GatherOptions<T>>(call, args, {
    objectGatherList: null,
    dst: 0,
    group: null,
  });
  const group = resolveGroup(call, options.group);
  if (group.rank() < 0) return null;
  const isRoot = getGroupRank(group, options.dst) === group.rank();
  const values = await exchangeObjects(call, group, object);
  return isRoot ? fill(call, options.objectGatherList ?? [], values) : null;
}

type FromSource = InGroup & { src?: number };

/** The list that rank `src` has, and this rank's place. A rank outside the group gets `undefined`. */
async function listFrom(
  call: string,
  list: unknown,
  args: readonly unknown[],
): Promise<[readonly unknown[], ProcessGroup] | undefined> {
  const options = bindArguments<FromSource>(call, args, { src: 0, group: null });
  const group = resolveGroup(call, options.group);
  if (group.rank() < 0) return undefined;
  const root = getGroupRank(group, options.src);
  const sent = (await exchangeObjects(call, group, root === group.rank() ? list : nothing))[root];
  if (isArray(sent)) return [[...sent], group];
  throw new TypeError(`${call}: rank ${options.src} must pass an array, but passed ${describe(sent)}.`);
}

/** Fills `objectList` with that of rank `src`, and resolves to it. */
export async function broadcastObjectList<T>(
  objectList: T[],
  ...args: Arguments<FromSource, ['src', 'group']>
): Promise<T[]> {
  const call = 'broadcastObjectList';
  const received = await listFrom(call, objectList, args);
  return received ? fill(call, objectList, received[0]) : objectList;
}

/** Fills each rank's `outputList` with its one entry in the `inputList` of rank `src`, and resolves to it. */
export async function scatterObjectList<T>(
  outputList: T[],
  inputList: readonly T[] | null,
  ...args: Arguments<FromSource, ['src', 'group']>
): Promise<T[]> {
  const call = 'scatterObjectList';
  const received = await listFrom(call, inputList, args);
  if (!received) return outputList;
  const [objects, group] = received;
  if (objects.length === group.size()) return fill(call, outputList, [objects[group.rank()]]);
  throw new RangeError(
    `${call}: expected ${group.size()} objects, one for each rank, received ${objects.length}.`,
  );
}
