// Transforms that are made of other transforms.
import { bindArguments, checkFunction, type Arguments } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { chain } from '../../nn/intermediates';
import { isModule } from '../../nn/members';
import { Module, type Layer } from '../../nn/module';
import { multinomial, randperm, scope, tensor, type Tensor } from '../../tensor';
import { happens, Transform } from './transform';

/** A transform, any other module of one tensor, or a function. A function travels only with a `source`. */
export type TransformLike = Layer | ((image: Tensor) => Tensor);

/** A function as a transform. */
export class Lambda extends Module {
  constructor(private readonly lambd: (image: Tensor) => Tensor) {
    super();
    checkFunction('Lambda', 'lambd', lambd);
  }

  override forward(image: Tensor): Tensor {
    return this.lambd(image);
  }
}

/** `transform` as a module. */
export function asLayer(call: string, transform: TransformLike): Layer {
  if (isModule(transform)) return transform;
  if (typeof transform === 'function') return new Lambda(transform);
  const advice = isArray(transform) ? ' Join several with new Compose([…]).' : '';
  throw new TypeError(
    `${call}: expected a transform or a function, received ${describe(transform)}.${advice}`,
  );
}

/** Applies transforms one after another. */
export class Compose extends Transform {
  /** The transforms, in order. */
  readonly transforms: Layer[];

  constructor(transforms: readonly TransformLike[]) {
    super();
    const call = new.target.name;
    if (!isArray(transforms) || transforms.length === 0) {
      throw new TypeError(
        `${call}: expected an array of at least one transform, received ${describe(transforms)}.`,
      );
    }
    this.transforms = transforms.map((transform) => asLayer(call, transform));
  }

  protected transform(image: Tensor): Tensor {
    return chain(this.choose(), image) as Tensor;
  }

  /** @internal The transforms for one image. */
  protected choose(): Layer[] {
    return this.transforms;
  }
}

/** Applies all of its transforms with the probability `p`, 0.5 by default, and otherwise none. */
export class RandomApply extends Compose {
  private readonly p: number;

  constructor(transforms: readonly TransformLike[], ...args: Arguments<{ p?: number }, ['p']>) {
    super(transforms);
    this.p = checkRange('RandomApply', 'p', bindArguments('RandomApply', args, { p: 0.5 }).p, 0, 1);
  }

  /** @internal */
  protected override choose(): Layer[] {
    return happens(this.p) ? this.transforms : [];
  }
}

/** Applies one of its transforms, chosen by the weights `p`, which are equal by default. */
export class RandomChoice extends Compose {
  private readonly p: number[];

  constructor(transforms: readonly TransformLike[], ...args: Arguments<{ p?: readonly number[] }, ['p']>) {
    super(transforms);
    const call = 'RandomChoice';
    const { p } = bindArguments(call, args, { p: transforms.map(() => 1) });
    if (!isArray(p) || p.length !== transforms.length) {
      throw new TypeError(`${call}: p needs a weight for each transform, received ${describe(p)}.`);
    }
    this.p = p.map((weight) => checkRange(call, 'p', weight));
  }

  /** @internal */
  protected override choose(): Layer[] {
    return [this.transforms[scope(() => multinomial(tensor(this.p), 1).item())]];
  }
}

/** Applies its transforms in a random order. */
export class RandomOrder extends Compose {
  /** @internal */
  protected override choose(): Layer[] {
    return scope(() => randperm(this.transforms.length).tolist<number[]>()).map((i) => this.transforms[i]);
  }
}
