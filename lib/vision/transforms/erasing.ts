// The transform that hides a part of an image.
import { bindArguments, type Arguments } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { randn, scope, type Tensor } from '../../tensor';
import { ATTEMPTS, checkBounds, drawBox, perChannel, RandomTransform, sizeOf, upTo } from './transform';
import type { Bounds } from './transform';

/** Arguments of {@link RandomErasing}. */
export interface RandomErasingOptions {
  /** The probability. Default 0.5. */
  p?: number;
  /** The box's share of the image's area. Default `[0.02, 0.33]`. */
  scale?: Bounds;
  /** The box's height over its width. Default `[0.3, 3.3]`. */
  ratio?: Bounds;
  /** What fills the box: a value, one for each channel, or normal noise. Default 0. */
  value?: number | readonly number[] | 'random';
}

/** Hides a random box of an image (Zhong et al., 2017). */
export class RandomErasing extends RandomTransform {
  private readonly scale: Bounds;
  private readonly ratio: Bounds;
  private readonly value: number[] | 'random';

  constructor(...args: Arguments<RandomErasingOptions, ['p', 'scale', 'ratio', 'value']>) {
    const call = 'RandomErasing';
    const defaults = { p: 0.5, scale: [0.02, 0.33], ratio: [0.3, 3.3], value: 0 } as const;
    const { p, scale, ratio, value } = bindArguments<RandomErasingOptions>(call, args, defaults);
    super(p);
    this.scale = checkBounds(call, 'scale', scale, 0, 1);
    this.ratio = checkBounds(call, 'ratio', ratio, Number.EPSILON);
    this.value =
      value === 'random' ? value : [value].flat().map((each) => checkRange(call, 'value', each, -Infinity));
  }

  /** @internal */
  protected act(image: Tensor): Tensor {
    const [height, width] = sizeOf(image);
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const [w, h] = drawBox(height * width, this.scale, this.ratio);
      if (h >= height || w >= width) continue;
      return scope(() => {
        const { value } = this;
        const filling =
          value === 'random'
            ? randn([image.size(-3), h, w])
            : perChannel('RandomErasing', 'value', value, image);
        const erased = image.clone();
        erased
          .narrow(-2, upTo(height - h), h)
          .narrow(-1, upTo(width - w), w)
          .copy_(filling);
        return erased;
      });
    }
    return image;
  }
}
