// The ways to make one vector of the vectors of a text's tokens.
import { checkChoice } from '../../common/arguments';
import { flag, settings } from '../../common/layout';
import { Module } from '../../nn';
import * as torch from '../../tensor';
import type { Tensor } from '../../tensor';
import { lastWhere } from '../heads';

/** What the `config.json` of a pooling module holds. */
export interface PoolingConfig {
  pooling_mode?: string | string[];
  /** Whether the tokens of a prompt are pooled too. Default `true`. */
  include_prompt?: boolean;
  [setting: string]: unknown;
}

/** `isPooled` is `[batch, length]`, and `places` counts each row's tokens from 1. */
type Pool = (hidden: Tensor, isPooled: Tensor, places: Tensor) => Tensor;

/** The sum of `hidden` by `weights`, over the sum of those to the power `exponent`. */
function weighted(hidden: Tensor, weights: Tensor, exponent = 1): Tensor {
  const column = weights.unsqueeze(2).to(torch.promoteTypes(hidden.dtype, 'float32'));
  return hidden.mul(column).sum(1).div(column.sum(1).clampMin(1e-9).pow(exponent)).to(hidden.dtype);
}

/** Each mode with the flag that older files name it by, in the order that those files join them. */
const MODES = {
  cls: {
    flag: 'cls_token',
    pool: (hidden, isPooled) => lastWhere(hidden, isPooled.cumsum(1).eq(1).logicalAnd(isPooled)),
  },
  max: {
    flag: 'max_tokens',
    pool: (hidden, isPooled) => hidden.maskedFill(isPooled.logicalNot().unsqueeze(2), -Infinity).max(1)[0],
  },
  mean: { flag: 'mean_tokens', pool: (hidden, isPooled) => weighted(hidden, isPooled) },
  mean_sqrt_len_tokens: {
    flag: 'mean_sqrt_len_tokens',
    pool: (hidden, isPooled) => weighted(hidden, isPooled, 0.5),
  },
  weightedmean: {
    flag: 'weightedmean_tokens',
    pool: (hidden, isPooled, places) => weighted(hidden, places.mul(isPooled)),
  },
  lasttoken: { flag: 'lasttoken', pool: lastWhere },
} satisfies Record<string, { flag: string; pool: Pool }>;

type Mode = keyof typeof MODES;

const NAMES = Object.keys(MODES) as Mode[];

/** The flags of a {@link PoolingConfig}. */
export const poolingLayout = settings({
  include_prompt: flag,
  ...Object.fromEntries(NAMES.map((mode) => [`pooling_mode_${MODES[mode].flag}`, flag])),
});

/** Pools by each of its modes, and joins the results. */
export class Pooling extends Module {
  readonly modes: Mode[];

  constructor(readonly config: PoolingConfig) {
    super();
    const flagged = NAMES.filter((mode) => config[`pooling_mode_${MODES[mode].flag}`]);
    const modes = [config.pooling_mode ?? flagged]
      .flat()
      .map((mode) => checkChoice('Pooling', 'pooling mode', mode, NAMES));
    this.modes = modes.length > 0 ? modes : ['mean'];
  }

  /** From `[batch, length, width]` to `[batch, modes · width]`. The first `promptLength` tokens are a prompt's. */
  override forward(hidden: Tensor, attentionMask?: Tensor, promptLength = 0): Tensor {
    return torch.scope(() => {
      const isToken = (attentionMask ?? hidden.newOnes(hidden.shape.slice(0, 2))).ne(0);
      const places = isToken.cumsum(1);
      const isPooled =
        this.config.include_prompt === false ? isToken.logicalAnd(places.gt(promptLength)) : isToken;
      return torch.cat(
        this.modes.map((mode) => MODES[mode].pool(hidden, isPooled, places)),
        1,
      );
    });
  }
}
