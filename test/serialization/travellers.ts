// A user's classes, for the tests of `serialize`.
import { F, LightningModule, metrics, nn, optim, torch, type Tensor } from 'fulmen';

/** All of its state is in ordinary fields. */
export class Squares {
  static source = __filename;
  static constructed = 0;
  readonly values: Tensor;
  extra?: unknown;

  constructor(count: number) {
    Squares.constructed++;
    this.values = torch.arange(count).square();
  }

  get(index: number): Tensor {
    return this.values.get(index);
  }
}

/** It inherits a source, which is not enough. */
export class Heir extends Squares {}

class Vocabulary {
  readonly words = new Map<string, number>();
}

/** Its constructor makes what cannot be sent: a closure, a promise and an object of a hidden class. */
export class Corpus {
  static source = __filename;
  readonly ready = Promise.resolve();
  readonly vocabulary: Vocabulary;
  lookUp: (word: string) => number;

  constructor(readonly offset: number) {
    const vocabulary = new Vocabulary();
    this.vocabulary = vocabulary;
    this.lookUp = (word) => offset + (vocabulary.words.get(word) ?? 0);
  }
}

/** Its state is private, and it offers it as a state dict. */
export class Counter {
  static source = __filename;
  #count = 0;

  constructor(readonly stride: number) {}

  next(): number {
    return (this.#count += this.stride);
  }

  stateDict(): { count: number } {
    return { count: this.#count };
  }

  loadStateDict({ count }: { count: number }): void {
    this.#count = count;
  }
}

/** Nothing tells what its constructor was given. */
export class Secret {
  static source = __filename;
  readonly #size: number;

  constructor(size: number) {
    this.#size = size;
  }

  get length(): number {
    return this.#size;
  }
}

/** A function travels as a class does. */
export function double(x: number): number {
  return 2 * x;
}
double.source = __filename;

class Block extends nn.Module {
  readonly linear: nn.Linear;
  readonly norm: nn.BatchNorm1d;

  constructor(size: number) {
    super();
    this.linear = new nn.Linear(size, size);
    this.norm = new nn.BatchNorm1d(size);
  }

  override forward(x: Tensor): Tensor {
    return F.relu(this.norm.forward(this.linear.forward(x)));
  }
}

/** A model as people write them: hidden blocks in an array, tied weights and a hook. */
export class Tower extends nn.Module {
  static source = __filename;
  readonly blocks: Block[];
  calls = 0;

  constructor(readonly hparams: { size: number }) {
    super();
    this.blocks = [new Block(hparams.size), new Block(hparams.size)];
    this.blocks[1].linear.weight = this.blocks[0].linear.weight;
    this.blocks[0].registerForwardHook(() => void this.calls++);
  }

  override forward(x: Tensor): Tensor {
    return this.blocks.reduce((y, block) => block.forward(y), x);
  }
}

/** Its class fields depend on its hyperparameters, and one is an arrow function. */
export class Regressor extends LightningModule<{ lr: number }> {
  static source = __filename;
  readonly layer = new nn.Linear(32, 1);
  readonly error = new metrics.MeanSquaredError();
  readonly penalty = (y: Tensor): Tensor => y.square().mean().mul(this.hparams.lr);

  override trainingStep(x: Tensor): Tensor {
    const y = this.layer.forward(x);
    this.error.update(y.detach(), y.detach().neg());
    return this.penalty(y);
  }

  override configureOptimizers(): optim.Optimizer {
    return new optim.SGD(this.parameters(), { lr: this.hparams.lr });
  }
}

export class Hooked extends nn.Module {
  static source = __filename;
  layer = new nn.Linear(1, 1);

  constructor() {
    super();
    this.layer.weight.registerHook((gradient) => gradient.mul(3));
    this.layer.registerStateDictPostHook((_, state, prefix) => void delete state[`${prefix}bias`]);
  }
}
