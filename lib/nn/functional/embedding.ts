// Looking up rows of a table, one by one or in bags.
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import * as torch from '../../tensor';
import { checkTensor, scope, type Tensor } from '../../tensor';
import { checkIndices, checkRank, checkShape } from './checks';
import { checkIdRange, screenIds } from './id-range';

/** Options of {@link embedding}. */
export interface EmbeddingOptions {
  /** The table, `[rows, features]`. */
  weight: Tensor;
  /** A row that gets no gradient, and that bags leave out. */
  paddingIdx?: number | null;
  /** Rows that are looked up and have a larger norm are first scaled down to it, in `weight` itself. */
  maxNorm?: number | null;
  /** The order of that norm. Default 2. */
  normType?: number;
  /** Divides each row's gradient by how often the batch uses it. Default false. */
  scaleGradByFreq?: boolean;
  /** Makes the gradient of `weight` a sparse tensor. Default false. */
  sparse?: boolean;
}

function limitNorms(weight: Tensor, indices: Tensor, maxNorm: number, normType: number): void {
  scope(() => void torch.embeddingRenorm_(weight.detach(), indices.contiguous(), maxNorm, normType));
}

/** The rows of `weight` that the integers of `input` name: `[*]` becomes `[*, features]`. */
export function embedding(
  input: Tensor,
  ...args: Arguments<
    EmbeddingOptions,
    ['weight', 'paddingIdx', 'maxNorm', 'normType', 'scaleGradByFreq', 'sparse']
  >
): Tensor {
  const call = 'F.embedding';
  const { weight, paddingIdx, maxNorm, normType, scaleGradByFreq, sparse } = bindArguments<EmbeddingOptions>(
    call,
    args,
    { weight: required, paddingIdx: null, maxNorm: null, normType: 2, scaleGradByFreq: false, sparse: false },
  );
  checkTensor(call, 'input', input);
  checkTensor(call, 'weight', weight);
  checkIndices(call, 'input', input);
  screenIds(call, input, weight);
  let paddingRow = -1;
  if (paddingIdx !== null) {
    const rows = weight.size(0);
    if (paddingIdx >= rows || paddingIdx < -rows) {
      throw new RangeError(
        `${call}: 'paddingIdx' must name one of the ${rows} rows, received ${paddingIdx}.`,
      );
    }
    paddingRow = paddingIdx < 0 ? paddingIdx + rows : paddingIdx;
  }
  if (maxNorm !== null) limitNorms(weight, input, maxNorm, normType);
  try {
    return torch.embedding(weight, input, paddingRow, scaleGradByFreq, sparse);
  } catch (cause) {
    if (cause instanceof RangeError) checkIdRange(call, input, weight.size(0), { cause });
    throw cause;
  }
}

/** In the order of libtorch's codes for them. */
const BAG_MODES = ['sum', 'mean', 'max'] as const;

/** How {@link embeddingBag} combines the rows of a bag. */
export type EmbeddingBagMode = (typeof BAG_MODES)[number];

/** Options of {@link embeddingBag}. */
export interface EmbeddingBagOptions extends EmbeddingOptions {
  /** Where each bag starts in a flat `input`. Each row of a 2-D input is a bag, and it takes none. */
  offsets?: Tensor | null;
  /** Default 'mean'. */
  mode?: EmbeddingBagMode;
  /** A factor for each element of `input`, in the mode 'sum'. */
  perSampleWeights?: Tensor | null;
  /** Whether `offsets` ends with the end of the last bag. Default false. */
  includeLastOffset?: boolean;
}

/** Looks up bags of rows and combines each, without building the rows: the result is `[bags, features]`. */
export function embeddingBag(
  input: Tensor,
  ...args: Arguments<
    EmbeddingBagOptions,
    [
      'weight',
      'offsets',
      'maxNorm',
      'normType',
      'scaleGradByFreq',
      'mode',
      'sparse',
      'perSampleWeights',
      'includeLastOffset',
      'paddingIdx',
    ]
  >
): Tensor {
  const call = 'F.embeddingBag';
  const options = bindArguments<EmbeddingBagOptions>(call, args, {
    weight: required,
    offsets: null,
    maxNorm: null,
    normType: 2,
    scaleGradByFreq: false,
    mode: 'mean',
    sparse: false,
    perSampleWeights: null,
    includeLastOffset: false,
    paddingIdx: null,
  });
  checkBags(call, input, options);
  screenIds(call, input, options.weight);
  const { weight, offsets, maxNorm, scaleGradByFreq, mode, sparse, perSampleWeights } = options;
  if (maxNorm !== null) limitNorms(weight, input, maxNorm, options.normType);

  return scope(() => {
    const starts =
      offsets ??
      torch.arange(input.size(0), { dtype: input.dtype, device: input.device }).mul_(input.size(1));
    const [bags] = torch.embeddingBag(
      weight,
      input.reshape(-1),
      starts,
      scaleGradByFreq,
      BAG_MODES.indexOf(mode),
      sparse,
      perSampleWeights?.reshape(-1) ?? null,
      offsets !== null && options.includeLastOffset,
      options.paddingIdx,
    );
    return bags;
  });
}

function checkBags(call: string, input: Tensor, options: Required<EmbeddingBagOptions>): void {
  const { offsets, mode, perSampleWeights } = options;
  checkRank(call, 'input', input, [1, 2]);
  checkRank(call, 'weight', options.weight, [2]);
  checkChoice(call, 'mode', mode, BAG_MODES);
  if (input.dim() === 1) checkRank(call, 'offsets', offsets, [1]);
  else if (offsets !== null)
    throw new TypeError(`${call}: each row of a 2-D input is a bag. Leave out 'offsets'.`);
  if (mode === 'max' && (options.scaleGradByFreq || options.sparse)) {
    throw new TypeError(`${call}: the mode 'max' supports neither 'scaleGradByFreq' nor 'sparse'.`);
  }
  if (perSampleWeights === null) return;
  checkShape(call, 'perSampleWeights', perSampleWeights, input.shape);
  if (mode !== 'sum')
    throw new TypeError(`${call}: 'perSampleWeights' needs the mode 'sum', received '${mode}'.`);
}
