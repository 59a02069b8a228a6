// Lookup tables of learned vectors. Rows start from N(0, 1), and the padding row from zero.
import { checkChoice, required, type Arguments } from '../../common/arguments';
import { sameShape } from '../../common/shapes';
import { describe } from '../../common/values';
import { Parameter, scope, type Tensor } from '../../tensor';
import * as F from '../functional';
import { normal_, zeros_ } from '../init';
import { Module } from '../module';
import { settings, unless } from '../printing';
import { bindLayer, checkCount, checkRank, emptyParameter, FACTORY, type FactoryOptions } from './common';

interface LookupOptions {
  /** A row that gets no gradient, and that bags leave out. Negative counts from the end. */
  paddingIdx?: number | null;
  /** Rows that are looked up are first scaled down to this norm, in place. */
  maxNorm?: number | null;
  normType?: number;
  /** Divides a row's gradient by how often the batch uses it. */
  scaleGradByFreq?: boolean;
  /** Gives the weight a sparse gradient. */
  sparse?: boolean;
}

interface BagOptions extends LookupOptions {
  /** How the rows of a bag are reduced. Default `'mean'`. */
  mode?: F.EmbeddingBagMode;
  /** Whether `offsets` closes with the end of the last bag. */
  includeLastOffset?: boolean;
}

/** Arguments of {@link Embedding}. */
export interface EmbeddingOptions extends LookupOptions, FactoryOptions {
  numEmbeddings: number;
  embeddingDim: number;
  /** Rows to use in place of random ones. */
  _weight?: Tensor | null;
}

/** Arguments of {@link EmbeddingBag}. */
export interface EmbeddingBagOptions extends EmbeddingOptions, BagOptions {}

type Norms = ['maxNorm', 'normType', 'scaleGradByFreq'];
type Freezing = { freeze?: boolean };
type Bags = { offsets?: Tensor | null; perSampleWeights?: Tensor | null };

const SIZES = { numEmbeddings: required, embeddingDim: required };
const NORMS = { maxNorm: null, normType: 2, scaleGradByFreq: false };
const LOOKUP = { paddingIdx: null, ...NORMS, sparse: false };
const BAG = { ...NORMS, mode: 'mean', sparse: false } as const;
const BAG_END = { includeLastOffset: false, paddingIdx: null };

/** The constructor's options for a table that holds `embeddings`. */
function tableOf(type: { name: string; prototype: object }, embeddings: Tensor): EmbeddingOptions {
  checkRank(type.prototype, embeddings, [2], 'embeddings');
  return { numEmbeddings: embeddings.size(0), embeddingDim: embeddings.size(1), _weight: embeddings };
}

abstract class Table extends Module {
  numEmbeddings: number;
  embeddingDim: number;
  paddingIdx: number | null;
  maxNorm: number | null;
  normType: number;
  scaleGradByFreq: boolean;
  sparse: boolean;
  /** `[numEmbeddings, embeddingDim]` */
  weight: Parameter;

  constructor(options: Required<EmbeddingOptions>) {
    super();
    const { paddingIdx, _weight } = options;
    const rows = (this.numEmbeddings = checkCount(new.target, 'numEmbeddings', options.numEmbeddings));
    this.embeddingDim = checkCount(new.target, 'embeddingDim', options.embeddingDim);
    if (paddingIdx !== null && checkCount(new.target, 'paddingIdx', paddingIdx, -rows) >= rows) {
      throw new RangeError(`${new.target.name}: paddingIdx ${paddingIdx} is out of range for ${rows} rows.`);
    }
    this.paddingIdx = paddingIdx === null ? null : (paddingIdx + rows) % rows;
    this.maxNorm = options.maxNorm;
    this.normType = options.normType;
    this.scaleGradByFreq = options.scaleGradByFreq;
    this.sparse = options.sparse;

    const shape = [rows, this.embeddingDim];
    this.weight = _weight ? new Parameter(_weight) : emptyParameter(shape, options);
    if (!sameShape(this.weight.shape, shape)) {
      throw new RangeError(
        `${new.target.name}: _weight must have shape ${describe(shape)}, received ${describe(this.weight.shape)}.`,
      );
    }
    if (!_weight) this.resetParameters();
  }

  /** Draws the initial rows again. */
  resetParameters(): void {
    const { weight, paddingIdx } = this;
    normal_(weight);
    if (paddingIdx !== null) scope(() => void zeros_(weight.detach().select(0, paddingIdx)));
  }

  protected normSettings() {
    return {
      maxNorm: unless(this.maxNorm, null),
      normType: unless(this.normType, 2),
      scaleGradByFreq: unless(this.scaleGradByFreq, false),
    };
  }
}

/** Replaces each integer of its input by a row: from `[…]` to `[…, embeddingDim]`. */
export class Embedding extends Table {
  constructor(
    ...args: Arguments<
      EmbeddingOptions,
      ['numEmbeddings', 'embeddingDim', 'paddingIdx', ...Norms, 'sparse', '_weight']
    >
  ) {
    super(bindLayer<EmbeddingOptions>(new.target, args, { ...SIZES, ...LOOKUP, _weight: null, ...FACTORY }));
  }

  /** A table over the matrix `embeddings`, frozen unless `freeze` is `false`. */
  static fromPretrained(
    embeddings: Tensor,
    ...args: Arguments<LookupOptions & Freezing, ['freeze', 'paddingIdx', ...Norms, 'sparse']>
  ): Embedding {
    const { freeze, ...options } = bindLayer<LookupOptions & Freezing>(this, args, {
      freeze: true,
      ...LOOKUP,
    });
    return new this({ ...options, ...tableOf(this, embeddings) }).requiresGrad_(!freeze);
  }

  override forward(input: Tensor): Tensor {
    return F.embedding(
      input,
      this.weight,
      this.paddingIdx,
      this.maxNorm,
      this.normType,
      this.scaleGradByFreq,
      this.sparse,
    );
  }

  override extraRepr(): string {
    return settings([this.numEmbeddings, this.embeddingDim], {
      paddingIdx: unless(this.paddingIdx, null),
      ...this.normSettings(),
      sparse: unless(this.sparse, false),
    });
  }
}

/** The sum, mean or maximum of each bag of rows, without making the rows: `[bags, embeddingDim]`. */
export class EmbeddingBag extends Table {
  mode: F.EmbeddingBagMode;
  includeLastOffset: boolean;

  constructor(
    ...args: Arguments<
      EmbeddingBagOptions,
      [
        'numEmbeddings',
        'embeddingDim',
        ...Norms,
        'mode',
        'sparse',
        '_weight',
        'includeLastOffset',
        'paddingIdx',
      ]
    >
  ) {
    const defaults = { ...SIZES, ...BAG, _weight: null, ...BAG_END, ...FACTORY };
    const options = bindLayer<EmbeddingBagOptions>(new.target, args, defaults);
    super(options);
    this.mode = checkChoice(new.target.name, 'mode', options.mode, ['sum', 'mean', 'max']);
    this.includeLastOffset = options.includeLastOffset;
  }

  /** A table over the matrix `embeddings`, frozen unless `freeze` is `false`. */
  static fromPretrained(
    embeddings: Tensor,
    ...args: Arguments<
      BagOptions & Freezing,
      ['freeze', ...Norms, 'mode', 'sparse', 'includeLastOffset', 'paddingIdx']
    >
  ): EmbeddingBag {
    const { freeze, ...options } = bindLayer<BagOptions & Freezing>(this, args, {
      freeze: true,
      ...BAG,
      ...BAG_END,
    });
    return new this({ ...options, ...tableOf(this, embeddings) }).requiresGrad_(!freeze);
  }

  /** Each row of a 2-D `input` is a bag. A flat one is cut at `offsets`. */
  override forward(input: Tensor, ...args: Arguments<Bags, ['offsets', 'perSampleWeights']>): Tensor {
    const bags = bindLayer<Bags>(this.constructor, args, { offsets: null, perSampleWeights: null });
    const { maxNorm, normType, scaleGradByFreq, mode, sparse, includeLastOffset, paddingIdx } = this;
    return F.embeddingBag(input, this.weight, {
      ...bags,
      maxNorm,
      normType,
      scaleGradByFreq,
      mode,
      sparse,
      includeLastOffset,
      paddingIdx,
    });
  }

  override extraRepr(): string {
    return settings([this.numEmbeddings, this.embeddingDim], {
      ...this.normSettings(),
      mode: `'${this.mode}'`,
      paddingIdx: unless(this.paddingIdx, null),
    });
  }
}
