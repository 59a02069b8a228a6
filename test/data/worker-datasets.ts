// Datasets that worker threads rebuild.
import { threadId } from 'node:worker_threads';
import { Dataset, F, IterableDataset, torch, type StreamContext, type Tensor } from 'fulmen';

export class Noisy extends Dataset {
  static source = __filename;
  readonly length = 7;

  constructor(readonly trouble: { throwAt?: number; exitAt?: number } = {}) {
    super();
  }

  get(index: number) {
    if (index === this.trouble.throwAt) throw new Error('unreadable file');
    if (index === this.trouble.exitAt) process.exit(3);
    return torch.rand([]).add(index);
  }
}

export class Threads extends Dataset<number> {
  static source = __filename;
  readonly length = 2;

  get() {
    return threadId;
  }
}

export class Shards extends IterableDataset<number> {
  static source = __filename;
  row = 0;

  override *open({ worker }: StreamContext) {
    while (this.row < 2 + 3 * worker.id) yield worker.id * 10 + this.row++;
  }

  stateDict() {
    return this.row;
  }

  loadStateDict(row: number) {
    this.row = row;
  }
}

export class Boxed {
  static source = __filename;
  constructor(readonly value: Tensor) {}
}

export class Boxes extends Dataset<Boxed> {
  static source = __filename;
  readonly length = 3;

  get(index: number) {
    return new Boxed(torch.full([], index));
  }
}

export class Masked extends Dataset<Tensor> {
  static source = __filename;
  readonly length = 2;

  get() {
    return F.dropout(torch.ones([64]), 0.75);
  }
}

export class Laps extends IterableDataset<number> {
  static source = __filename;
  laps = 0;

  override *open({ worker }: StreamContext) {
    yield this.laps * 10 + worker.id;
    this.laps++;
  }

  stateDict() {
    return this.laps;
  }

  loadStateDict(laps: number) {
    this.laps = laps;
  }
}
