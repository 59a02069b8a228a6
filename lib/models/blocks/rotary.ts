// Rotary position embeddings (Su et al., 2021), and the ways to stretch them over longer texts.
import { checkChoice } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import * as torch from '../../tensor';
import { scope, type Device, type Tensor } from '../../tensor';
import { refuseUnsupported } from '../config';
import { ModelPart } from './part';

/** The `rope_parameters` of a `config.json`, which older files call `rope_scaling`. */
export interface RopeParameters {
  rope_type?: string;
  /** The older name of `rope_type`. */
  type?: string;
  rope_theta?: number;
  factor?: number;
  original_max_position_embeddings?: number;
  low_freq_factor?: number;
  high_freq_factor?: number;
  attention_factor?: number | null;
  beta_fast?: number | null;
  beta_slow?: number | null;
  truncate?: boolean;
}

/** What a {@link RotaryEmbedding} reads of a `config.json`. */
export interface RotaryConfig {
  max_position_embeddings: number;
  rope_theta: number;
  rope_scaling: RopeParameters | null;
  rope_parameters: RopeParameters | null;
}

/** The rotation of each position, `[batch, 1, length, headSize]`. The first half of `sin` is negated. */
export interface Rotation {
  cos: Tensor;
  sin: Tensor;
}

const CALL = 'RotaryEmbedding';
const TYPES = ['default', 'linear', 'dynamic', 'llama3', 'yarn'] as const;
const FIXED = { partial_rotary_factor: 1, mscale: null, mscale_all_dim: null };

/** Rotates each pair of features that lie half a head apart. It avoids `addcmul`, to round as `transformers` does. */
export function rotate(heads: Tensor, { cos, sin }: Rotation): Tensor {
  return heads.mul(cos).add_(heads.roll(heads.size(-1) / 2, -1).mul(sin));
}

/** Gives the {@link Rotation} of positions. It holds no buffer, which a cast of the model would round. */
export class RotaryEmbedding extends ModelPart {
  private readonly kind: (typeof TYPES)[number];
  private readonly rope: RopeParameters;
  private readonly theta: number;
  private readonly factor: number;
  /** The length that the model was trained on before it was stretched. */
  private readonly originalLength: number;

  constructor(
    config: RotaryConfig,
    private readonly headSize: number,
  ) {
    super();
    const rope = (this.rope = config.rope_scaling ?? config.rope_parameters ?? {});
    refuseUnsupported(CALL, 'the config', { ...config, ...rope }, FIXED);
    this.kind = checkChoice(CALL, 'rope_type', rope.rope_type ?? rope.type ?? 'default', TYPES);
    this.theta = checkRange(CALL, 'rope_theta', rope.rope_theta ?? config.rope_theta);
    const longest = config.max_position_embeddings;
    this.originalLength =
      this.kind === 'dynamic' ? longest : (rope.original_max_position_embeddings ?? longest);
    const implied = { default: 1, yarn: longest / this.originalLength }[this.kind as string];
    this.factor = checkRange(CALL, 'factor', rope.factor ?? implied);
    if (this.kind !== 'llama3') return;
    for (const key of ['low_freq_factor', 'high_freq_factor'] as const) checkRange(CALL, key, rope[key]);
  }

  /** The rotation of `positionIds`, in the dtype of `hidden`, for a text that is `length` tokens long by now. */
  override forward(hidden: Tensor, positionIds: Tensor, length: number): Rotation {
    return scope(() => {
      const angles = positionIds
        .float()
        .unsqueeze(1)
        .unsqueeze(3)
        .mul(this.frequencies(hidden.device, length));
      const [cos, sin] = [angles.cos(), angles.sin()].map((half) =>
        half.mul_(this.amplitude).to(hidden.dtype),
      );
      return { cos: torch.cat([cos, cos], -1), sin: torch.cat([sin.neg(), sin], -1) };
    });
  }

  private get amplitude(): number {
    if (this.kind !== 'yarn') return 1;
    return this.rope.attention_factor ?? 1 + 0.1 * Math.log(Math.max(this.factor, 1));
  }

  private frequencies(device: Device, length: number): Tensor {
    const { kind, factor, headSize, originalLength } = this;
    const excess = kind === 'dynamic' ? Math.max(length / originalLength - 1, 0) : 0;
    const theta = this.theta * (1 + factor * excess) ** (headSize / (headSize - 2));
    const pairs = torch.arange(headSize / 2, { dtype: 'float32', device });
    const plain = torch.pow(theta, pairs.mul(2).div_(headSize)).reciprocal_();
    if (kind === 'default' || kind === 'dynamic') return plain;
    if (kind === 'linear') return plain.div_(factor);
    const kept = kind === 'llama3' ? this.keptByLlama3(plain) : this.keptByYarn(pairs);
    return plain.div(factor).lerp_(plain, kept.clamp_(0, 1));
  }

  /** How much of its own frequency each pair keeps. Those that turn often within the original length keep all. */
  private keptByLlama3(frequencies: Tensor): Tensor {
    const [low, high] = [this.rope.low_freq_factor!, this.rope.high_freq_factor!];
    const turns = frequencies.mul(this.originalLength / (2 * Math.PI));
    return turns.sub_(low).div_(high - low);
  }

  private keptByYarn(pairs: Tensor): Tensor {
    const { beta_fast: fast, beta_slow: slow, truncate = true } = this.rope;
    const pairThatTurns = (turns: number): number =>
      (this.headSize * Math.log(this.originalLength / (2 * Math.PI * turns))) / (2 * Math.log(this.theta));
    const [first, last] = [pairThatTurns(fast || 32), pairThatTurns(slow || 1)];
    const low = Math.max(truncate ? Math.floor(first) : first, 0);
    const high = Math.min(truncate ? Math.ceil(last) : last, this.headSize - 1);
    const stretched = pairs.sub(low).div_(high - low || 0.001);
    return stretched.neg_().add_(1);
  }
}
