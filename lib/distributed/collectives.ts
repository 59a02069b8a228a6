// The collectives under PyTorch's signatures, where `src` and `dst` are ranks in the whole job. Each blocks,
// or with `asyncOp: true` returns a `Work` to await. On a rank outside the group, each does nothing.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { cat, scope, type Tensor } from '../tensor';
import type { ProcessGroup, ReduceOp } from './process-group';
import type { Work } from './work';
import { getGroupRank, resolveGroup } from './world';

/** The options of every collective. */
export interface CollectiveOptions {
  /** Default: all ranks. */
  group?: ProcessGroup | null;
  /** Returns at once, with a {@link Work}. */
  asyncOp?: boolean;
}

type Tensors = readonly Tensor[];
type Call<Own, Order extends (keyof Own)[]> = Arguments<
  Own & CollectiveOptions,
  [...Order, 'group', 'asyncOp']
>;

/** What a collective returns for the arguments `Args`. A rank outside the group gets `undefined` either way. */
export type Outcome<Args> = Args extends readonly [...unknown[], { asyncOp: true } | true] ? Work : undefined;

function run<Own extends object, Args extends readonly unknown[]>(
  call: string,
  args: Args,
  defaults: Own,
  start: (group: ProcessGroup, options: Own) => Work,
): Outcome<Args> {
  const options = bindArguments<object>(call, args, { ...defaults, group: null, asyncOp: false }) as Own &
    CollectiveOptions;
  const group = resolveGroup(call, options.group);
  const work = group.rank() < 0 ? undefined : start(group, options);
  return (options.asyncOp ? work : work?.wait()) as Outcome<Args>;
}

const SUM: { op: ReduceOp } = { op: 'sum' };
const NO_LIST = null as Tensors | null;
const NO_SIZES = null as readonly number[] | null;

/** Waits until every rank is here. */
export function barrier<const Args extends Call<object, []>>(...args: Args): Outcome<Args> {
  return run('barrier', args, {}, (group) => group.barrier());
}

/** Overwrites `tensor` with that of rank `src`. */
export function broadcast<const Args extends Call<{ src: number }, ['src']>>(
  tensor: Tensor,
  ...args: Args
): Outcome<Args> {
  return run('broadcast', args, { src: required }, (group, { src }) =>
    group.broadcast(tensor, getGroupRank(group, src)),
  );
}

/** Overwrites `tensor` with the reduction of every rank's: by default, the sum. */
export function allReduce<const Args extends Call<{ op?: ReduceOp }, ['op']>>(
  tensor: Tensor,
  ...args: Args
): Outcome<Args> {
  return run('allReduce', args, SUM, (group, { op }) => group.allReduce(tensor, op));
}

/** As {@link allReduce}, but only rank `dst` gets the result. */
export function reduce<const Args extends Call<{ dst: number; op?: ReduceOp }, ['dst', 'op']>>(
  tensor: Tensor,
  ...args: Args
): Outcome<Args> {
  return run('reduce', args, { dst: required, ...SUM }, (group, { dst, op }) =>
    group.reduce(tensor, getGroupRank(group, dst), op),
  );
}

/** Fills `tensorList` with every rank's `tensor`. */
export function allGather<const Args extends Call<object, []>>(
  tensorList: Tensors,
  tensor: Tensor,
  ...args: Args
): Outcome<Args> {
  return run('allGather', args, {}, (group) => group.allGather(tensorList, tensor));
}

/** Fills `output` with every rank's `input`, concatenated or stacked. */
export function allGatherIntoTensor<const Args extends Call<object, []>>(
  output: Tensor,
  input: Tensor,
  ...args: Args
): Outcome<Args> {
  return run('allGatherIntoTensor', args, {}, (group) => group.allGatherIntoTensor(output, input));
}

/** Fills each rank's `output` with the reduction of that rank's entry in every `inputList`. */
export function reduceScatter<const Args extends Call<{ op?: ReduceOp }, ['op']>>(
  output: Tensor,
  inputList: Tensors,
  ...args: Args
): Outcome<Args> {
  return run('reduceScatter', args, SUM, (group, { op }) => {
    group.onePerRank('reduceScatter', inputList);
    const input = scope(() => cat(inputList.map((tensor) => tensor.reshape([-1]))));
    try {
      return group.reduceScatterTensor(output, input, op);
    } finally {
      input.dispose();
    }
  });
}

/** As {@link reduceScatter}, with the inputs concatenated or stacked in one tensor. */
export function reduceScatterTensor<const Args extends Call<{ op?: ReduceOp }, ['op']>>(
  output: Tensor,
  input: Tensor,
  ...args: Args
): Outcome<Args> {
  return run('reduceScatterTensor', args, SUM, (group, { op }) =>
    group.reduceScatterTensor(output, input, op),
  );
}

/** Fills the `gatherList` of rank `dst` with every rank's `tensor`. */
export function gather<
  const Args extends Call<{ gatherList?: Tensors | null; dst?: number }, ['gatherList', 'dst']>,
>(tensor: Tensor, ...args: Args): Outcome<Args> {
  return run('gather', args, { gatherList: NO_LIST, dst: 0 }, (group, { gatherList, dst }) =>
    group.gather(gatherList, tensor, getGroupRank(group, dst)),
  );
}

/** Fills each rank's `tensor` with its entry in the `scatterList` of rank `src`. */
export function scatter<
  const Args extends Call<{ scatterList?: Tensors | null; src?: number }, ['scatterList', 'src']>,
>(tensor: Tensor, ...args: Args): Outcome<Args> {
  return run('scatter', args, { scatterList: NO_LIST, src: 0 }, (group, { scatterList, src }) =>
    group.scatter(tensor, scatterList, getGroupRank(group, src)),
  );
}

/** Sends `inputList[i]` to rank `i`, and fills `outputList[i]` with what that rank sends. */
export function allToAll<const Args extends Call<object, []>>(
  outputList: Tensors,
  inputList: Tensors,
  ...args: Args
): Outcome<Args> {
  return run('allToAll', args, {}, (group) => group.allToAll(outputList, inputList));
}

interface SplitSizes {
  outputSplitSizes?: readonly number[] | null;
  inputSplitSizes?: readonly number[] | null;
}

/** {@link allToAll} on the rows of one tensor, divided evenly or by the given counts. */
export function allToAllSingle<const Args extends Call<SplitSizes, ['outputSplitSizes', 'inputSplitSizes']>>(
  output: Tensor,
  input: Tensor,
  ...args: Args
): Outcome<Args> {
  return run(
    'allToAllSingle',
    args,
    { outputSplitSizes: NO_SIZES, inputSplitSizes: NO_SIZES },
    (group, sizes) =>
      group.allToAllSingle(output, input, sizes.outputSplitSizes ?? [], sizes.inputSplitSizes ?? []),
  );
}
