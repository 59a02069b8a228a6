// Multi-head attention, apart from the projections, which each family names in its own way.
import { checkWhole } from '../../common/ranges';
import { Dropout, type Linear } from '../../nn';
import { backendOf, kernels, type Tensor } from '../../tensor';
import type { KeysAndValues, KeyValueCache } from './cache';
import type { AttentionMask } from './masks';
import { ModelPart } from './part';
import { rotate, type Rotation } from './rotary';

/** What a model works out once for the attention of all its layers. */
export interface AttentionContext extends AttentionMask {
  rotation?: Rotation;
  cache?: KeyValueCache;
}

/** The size of each of `heads` heads that share `width` features. */
export function headSizeOf(width: number, heads: number): number {
  if (width % checkWhole('Attention', 'the number of heads', heads, 1) === 0) return width / heads;
  throw new RangeError(
    `Attention: the width (${width}) must be divisible by the number of heads (${heads}).`,
  );
}

/** The base of attention layers. A subclass has the projections, and its `forward` calls {@link attend}. */
export abstract class Attention extends ModelPart {
  /** Holds the probability and the mode with which the fused kernel drops attention weights. It is never called. */
  dropout: Dropout;

  /** Scores are multiplied by `scale`. */
  constructor(
    readonly headSize: number,
    dropout: number,
    readonly scale = headSize ** -0.5,
  ) {
    super();
    this.dropout = new Dropout(dropout);
  }

  /** From projections `[batch, length, heads · headSize]` to the same shape. Keys and values may have fewer heads. */
  protected attend(query: Tensor, key: Tensor, value: Tensor, context: AttentionContext): Tensor {
    const { rotation, cache } = context;
    const place = (heads: Tensor): Tensor => (rotation ? rotate(heads, rotation) : heads);
    const own: KeysAndValues = [place(this.splitHeads(key)), this.splitHeads(value)];
    return this.attendTo(place(this.splitHeads(query)), cache?.update(this, ...own) ?? own, context);
  }

  /** @internal From `[batch, length, heads · headSize]` to `[batch, heads, length, headSize]`. */
  protected splitHeads(projection: Tensor): Tensor {
    return projection.unflatten(-1, [-1, this.headSize]).transpose(1, 2);
  }

  /** @internal {@link attend} for queries, keys and values that are split into heads. */
  protected attendTo(
    queries: Tensor,
    [keys, values]: KeysAndValues,
    { mask, isCausal }: AttentionMask,
  ): Tensor {
    const [batch, heads, length, headSize] = queries.shape;
    const group = heads / keys.size(1);
    const dropoutP = this.dropout.training ? this.dropout.p : 0;
    const fused = (q: Tensor, k: Tensor, v: Tensor, enableGqa = false): Tensor =>
      kernels.scaledDotProductAttention(q, k, v, mask, dropoutP, isCausal, { scale: this.scale, enableGqa });

    if (length === 1 && group > 1 && !isCausal && (!mask || mask.dim() < 3 || mask.size(-3) === 1)) {
      // The heads that share keys attend as so many queries, which reads the cache once.
      return fused(queries.reshape([batch, -1, group, headSize]), keys, values).reshape([batch, 1, -1]);
    }
    // A GPU's fused kernels take shared keys or a mask, but not both.
    const repeats = group > 1 && mask !== null && !backendOf(queries.device).isHost;
    const mixed = repeats
      ? fused(queries, keys.repeatInterleave(group, 1), values.repeatInterleave(group, 1))
      : fused(queries, keys, values, group > 1);
    return mixed.transpose(1, 2).reshape([batch, length, -1]);
  }
}

/** Attention whose four projections have the names that most recent families give them. */
export abstract class ProjectedAttention extends Attention {
  abstract qProj: Linear;
  abstract kProj: Linear;
  abstract vProj: Linear;
  abstract oProj: Linear;

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const { qProj, kProj, vProj, oProj } = this;
    return oProj.forward(
      this.attend(qProj.forward(hidden), kProj.forward(hidden), vProj.forward(hidden), context),
    );
  }
}
