// The sums and means of bags of embeddings.
import { accumulate, scatter, select } from '../elements';
import { widen } from '../promotion';
import type { Call, Rule, Rules } from '../rule';
import type { Value } from '../value';
import { checked } from './indexing';

interface Arguments extends Record<'weight' | 'indices' | 'offsets' | 'grad', Value> {
  perSampleWeights: Value | null;
  mode: number;
  scaleGradByFreq: boolean;
  sparse: boolean;
  paddingIdx: number;
}

/** libtorch's codes for the modes. The first is the sum. */
const MEAN = 1;
const MAX = 2;

const column = (x: Value): Value => x.reshape([x.count, 1]);

/** The sums of the `rows` that `index` sends to each of `count` rows. */
function sumRows(rows: Value, index: Value, count: number): Value {
  const zeros = rows.builder.full(0, { dtype: rows.dtype, shape: rows.shape.with(0, count) });
  return scatter(zeros, { axes: [0], indices: [index] }, rows, accumulate);
}

/** The bag of each index, the size of each of the `count` bags, and a function that gives rows their shares. */
function bagsOf(
  { indices, offsets, perSampleWeights, mode, paddingIdx }: Arguments,
  count: number,
  call: Call,
) {
  if (mode === MAX) call.refuse("with the mode 'max'");
  const bags = column(indices)
    .positions(0)
    .ge(offsets.narrow(0, 0, count))
    .to('int64')
    .sum(1)
    .sub(1)
    .flatten();
  const counts = indices.ne(paddingIdx);
  const sizes = sumRows(counts.to('int64'), bags, count);
  const weigh = (rows: Value): Value => {
    const weighted = widen(rows).mul(perSampleWeights ? column(perSampleWeights) : 1);
    return (mode === MEAN ? weighted.div(column(select(sizes, 0, bags))) : weighted).where(column(counts));
  };
  return { bags, sizes, weigh };
}

const forward: Rule<Arguments> = (args, call) => {
  call.implied('includeLastOffset', 'scaleGradByFreq');
  const { weight, indices } = args;
  const [count] = call.result.shape;
  const { bags, sizes, weigh } = bagsOf(args, count, call);
  const rows = checked(
    indices,
    weight.shape[0],
    call,
    'RuntimeError',
    'embedding_bag: the index {} is out of range',
  );
  // The other results are for libtorch's derivative, and their lengths depend on its kernel.
  const aids = [bags, sizes, sizes].map((aid, i) => aid.narrow(0, 0, call.results[i + 1]?.shape[0] ?? 0));
  return [sumRows(weigh(select(weight, 0, rows)), bags, count), ...aids];
};

export const bags: Rules<Arguments> = {
  _embedding_bag: forward,
  _embedding_bag_forward_only: forward,
  _embedding_bag_backward(args, call) {
    call.implied('offset2bag', 'bagSize', 'maximumIndices', 'numWeights');
    const { grad, indices, scaleGradByFreq, sparse } = args;
    if (scaleGradByFreq || sparse) call.refuse('with scaleGradByFreq or sparse');
    const { bags, weigh } = bagsOf(args, grad.shape[0], call);
    return sumRows(weigh(select(grad, 0, bags)), indices, call.result.shape[0]);
  },
};
