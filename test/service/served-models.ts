// Models that a Predictor's thread rebuilds.
import { existsSync, writeFileSync } from 'node:fs';
import { threadId } from 'node:worker_threads';
import { F, LightningModule, nn, optim, torch, type Checkpoint, type Tensor } from 'fulmen';

function sleep(): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
}

/** Blocks the thread until `file` exists, after leaving a mark beside it. */
function waitFor(file: string): void {
  writeFileSync(`${file}.reached`, '');
  while (!existsSync(file)) sleep();
}

/** A sample of {@link Probe}: `x` is scaled, and `order` is a word that it obeys or a file that it waits for. */
export interface Order {
  x: unknown;
  order?: string;
}

/** Shows from the inside how it is run, and misbehaves on request. */
export class Probe extends nn.Module {
  static source = __filename;
  scale = new nn.Parameter(torch.ones([]));
  cache: Tensor | undefined;
  produced = 0;
  closed = 0;

  override forward({ x, order = [] }: { x: Tensor; order?: string[] }): unknown {
    if (order.includes('throw')) throw new RangeError('out of range');
    if (order.includes('exit')) process.exit(3);
    if (order.includes('sleep')) sleep();
    if (order.includes('mean')) return x.mean();
    if (order.includes('report')) return [this.report()];
    if (order.includes('nested')) return [x, { words: order, best: x.argmax(1), version: 2 }];
    order.filter((each) => each.startsWith('/')).forEach(waitFor);
    this.cache ??= torch.zeros([]);
    return { y: x.mul(this.scale).add(this.cache), size: x.size(0) };
  }

  report() {
    return {
      threadId,
      training: this.training,
      inference: torch.isInferenceModeEnabled(),
      threads: torch.getNumThreads(),
      tensors: torch.liveTensors(),
      noise: torch.rand([]).item(),
      produced: this.produced,
      closed: this.closed,
    };
  }

  *generate(order: string, count = Infinity) {
    const one = torch.ones([]);
    try {
      for (let i = 0; i < count; i++) {
        if (i === 1 && order === 'throw') throw new Error('no more');
        if (i === 1 && order.startsWith('/')) waitFor(order);
        this.produced++;
        yield order === 'noise' ? torch.rand([]) : one.mul(this.scale).mul(i);
      }
    } finally {
      this.closed++;
    }
  }
}

/** A {@link Probe} that multiplies by `scale`. */
export function probeOf(scale: number): Probe {
  const probe = new Probe();
  torch.noGrad(() => probe.scale.fill_(scale));
  return probe;
}

/** Builds its layer late, and anew at each call. */
export class Classifier extends LightningModule<{ classes: number }> {
  static source = __filename;
  net?: nn.Linear;
  label = 'fresh';
  #divisor = 1;

  override configureModel() {
    this.net = new nn.Linear(3, this.hparams.classes);
    this.#divisor = 2;
  }

  override onAfterBatchTransfer(batch: unknown) {
    return Array.isArray(batch) ? batch : (batch as Tensor).div(this.#divisor);
  }

  override trainingStep([x, y]: Tensor[]) {
    return F.mseLoss(this.net!.forward(x), y);
  }

  override predictStep(x: Tensor) {
    return { scores: this.net!.forward(x), label: this.label };
  }

  override configureOptimizers() {
    return new optim.Adam(this.parameters(), { lr: 0.1 });
  }

  override onSaveCheckpoint(checkpoint: Checkpoint) {
    checkpoint.label = 'saved';
  }

  override onLoadCheckpoint(checkpoint: Checkpoint) {
    this.label = checkpoint.label as string;
  }
}

/** Names the last of its classes, and has further methods to serve. */
export class Labeller extends LightningModule<{ classes: string[] }> {
  static source = __filename;
  head = new nn.Linear(2, this.hparams.classes.length);

  override predictStep(x: Tensor) {
    return x.unbind().map(() => this.hparams.classes.at(-1));
  }

  twice(x: Tensor) {
    return x.mul(2);
  }

  describe(ids: Tensor) {
    return { dtype: ids.dtype, ids };
  }

  *spell(word: string) {
    yield* word;
  }
}
