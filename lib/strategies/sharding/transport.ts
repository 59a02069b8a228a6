// Moves divided tensors between the ranks. A tensor of n elements is divided into runs of ⌈n / ranks⌉, of which
// the last may be short or empty. Seen as a matrix with one row for each rank, it travels as ranges of columns,
// packed into messages of bounded size: so small tensors share a message, and a huge one needs no huge buffer.
import type { ProcessGroup, Work } from '../../distributed';
import { empty, gradientOf, type DType, type Tensor } from '../../tensor';
import { Pipeline, type PendingMessage } from './pipeline';
import type { ShardingSettings } from './settings';
import type { ShardMemory } from './shard-memory';

/** What is known of a tensor on every rank. */
export interface Divided {
  numel: number;
  /** The dtype in which it travels. */
  dtype: DType;
}

/** The columns `from` to `from + length` of an item, which lie at `offset` in their message. */
interface Piece<Item> {
  item: Item;
  from: number;
  length: number;
  offset: number;
}

interface Message<Item> {
  dtype: DType;
  width: number;
  pieces: Piece<Item>[];
}

/** A gradient on its way to the shards. */
export interface Gradient extends Divided {
  /** This rank's contribution. `null` counts as zeros. */
  whole: Tensor | null;
  /** The parameter's shard, whose gradient receives this rank's part of the mean. */
  shard: Tensor;
  /** Whether that gradient holds nothing yet, so that it can be overwritten. */
  isFirst: boolean;
}

/** Gives a contiguous tensor for an item: its shard, or the whole of it. */
type Source<Item> = (item: Item) => Tensor;
type Maybe<Item> = (item: Item) => Tensor | null;

/** The four ways in which divided tensors travel. Every rank makes the same calls, in the same order. */
export class Transport {
  readonly rank: number;
  readonly size: number;
  readonly #maxWidth: number;
  readonly #inFlight = new Set<PendingMessage>();

  /** No message holds more than about `bucketSize` elements. */
  constructor(
    private readonly group: ProcessGroup,
    readonly memory: ShardMemory,
    private readonly settings: ShardingSettings,
  ) {
    this.rank = group.rank();
    this.size = group.size();
    this.#maxWidth = Math.ceil(settings.bucketSize / this.size);
  }

  /** A new series of messages, of which `depth` may stay in flight while the caller goes on. */
  pipeline(depth?: number): Pipeline {
    return new Pipeline(this.#inFlight, depth);
  }

  /** Lets go of the messages that a failed run will never wait for. Each keeps the group's sockets open. */
  abandon(): void {
    for (const { scope, work } of this.#inFlight) {
      scope.close();
      work.then(undefined, () => undefined);
    }
    this.#inFlight.clear();
  }

  /** The number of elements that this rank holds of `numel`. */
  shardLength(numel: number): number {
    const run = this.#run(numel);
    return Math.max(0, Math.min(run, numel - this.rank * run));
  }

  /** This rank's part of `whole`. It is a view if `whole` is contiguous. */
  slice(whole: Tensor): Tensor {
    const numel = whole.numel();
    const start = Math.min(numel, this.rank * this.#run(numel));
    return whole.reshape([-1]).narrow(0, start, this.shardLength(numel));
  }

  /** Fills every rank's wholes from all the shards. `whole` is called as an item arrives, and may decline it. */
  gather<Item extends Divided>(
    pipeline: Pipeline,
    items: Item[],
    shard: Source<Item>,
    whole: Maybe<Item>,
  ): void {
    for (const message of this.#plan(items)) {
      pipeline.add(() => {
        const matrix = this.#matrix(message);
        const work = this.group.allGatherIntoTensor(matrix.view([-1]), this.#packRow(message, shard));
        return [work, () => this.#unpackMatrix(message, matrix, whole)];
      });
    }
  }

  /** {@link gather}, and waits for it. */
  gatherNow<Item extends Divided>(items: Item[], shard: Source<Item>, whole: Maybe<Item>): void {
    const pipeline = this.pipeline();
    this.gather(pipeline, items, shard, whole);
    pipeline.finish();
  }

  /** Adds to every rank's shard gradients the mean of all the wholes, which is summed in the shards' dtype. */
  reduce(pipeline: Pipeline, gradients: Gradient[]): void {
    const { reduceScatter } = this.settings;
    const items = reduceScatter ? gradients.map((item) => ({ ...item, dtype: item.shard.dtype })) : gradients;
    for (const message of this.#plan(items)) {
      pipeline.add(() => {
        const sent = this.#packMatrix(message, ({ whole }) => whole);
        const received = reduceScatter ? this.#row(message) : this.#matrix(message);
        const work = this.group[reduceScatter ? 'reduceScatterTensor' : 'allToAllSingle'](received, sent);
        const unpack = (): void => {
          if (reduceScatter) received.div_(this.size);
          for (const piece of message.pieces) {
            const [own, columns] = this.#ownColumns(piece, gradientOf(piece.item.shard)!, received);
            const mean = reduceScatter ? columns : columns.sum(0, { dtype: own.dtype }).div_(this.size);
            if (piece.item.isFirst) this.memory.copy(own, mean);
            else this.memory.add(own, mean);
          }
        };
        return [work, unpack];
      });
    }
  }

  /** Fills the wholes of rank 0, the only rank on which `whole` is called, from all the shards. */
  collect<Item extends Divided>(items: Item[], shard: Source<Item>, whole: Source<Item>): void {
    this.#sendAll(items, (message) => {
      const matrix = this.rank === 0 ? this.#matrix(message) : null;
      const work = this.group.gather(matrix && [...matrix.unbind(0)], this.#packRow(message, shard), 0);
      return [work, () => matrix && this.#unpackMatrix(message, matrix, whole)];
    });
  }

  /** Fills every rank's shards from the wholes of rank 0, the only rank on which `whole` is called. */
  scatter<Item extends Divided>(items: Item[], whole: Source<Item>, shard: Source<Item>): void {
    this.#sendAll(items, (message) => {
      const rows = this.rank === 0 ? [...this.#packMatrix(message, whole).unbind(0)] : null;
      const row = this.#row(message);
      const unpack = (): void => {
        for (const piece of message.pieces) {
          const [own, sent] = this.#ownColumns(piece, shard(piece.item), row);
          own.copy_(sent);
        }
      };
      return [this.group.scatter(row, rows, 0), unpack];
    });
  }

  #sendAll<Item extends Divided>(items: Item[], start: (message: Message<Item>) => [Work, () => void]): void {
    const pipeline = this.pipeline();
    for (const message of this.#plan(items)) pipeline.add(() => start(message));
    pipeline.finish();
  }

  #run(numel: number): number {
    return Math.ceil(numel / this.size);
  }

  #plan<Item extends Divided>(items: Item[]): Message<Item>[] {
    const messages: Message<Item>[] = [];
    for (const item of items) {
      const { dtype } = item;
      for (let from = 0, run = this.#run(item.numel); from < run;) {
        let message = messages.findLast((other) => other.dtype === dtype);
        if (!message || message.width === this.#maxWidth) {
          messages.push((message = { dtype, width: 0, pieces: [] }));
        }
        const length = Math.min(run - from, this.#maxWidth - message.width);
        message.pieces.push({ item, from, length, offset: message.width });
        message.width += length;
        from += length;
      }
    }
    return messages;
  }

  #row({ dtype, width }: Message<unknown>): Tensor {
    return empty([width], { dtype, device: this.memory.computeDevice });
  }

  #matrix({ dtype, width }: Message<unknown>): Tensor {
    return empty([this.size, width], { dtype, device: this.memory.computeDevice });
  }

  #packRow<Item>(message: Message<Item>, shard: Source<Item>): Tensor {
    const row = this.#row(message);
    for (const piece of message.pieces) {
      const [own, sent] = this.#ownColumns(piece, shard(piece.item), row);
      this.memory.copy(sent, own);
    }
    return row;
  }

  #packMatrix<Item extends Divided>(message: Message<Item>, whole: Maybe<Item>): Tensor {
    const matrix = this.#matrix(message);
    for (const piece of message.pieces) {
      const source = whole(piece.item);
      if (source) for (const [part, sent] of this.#blocks(piece, source, matrix)) sent.copy_(part);
      else matrix.narrow(1, piece.offset, piece.length).zero_();
    }
    return matrix;
  }

  #unpackMatrix<Item extends Divided>(message: Message<Item>, matrix: Tensor, whole: Maybe<Item>): void {
    for (const piece of message.pieces) {
      const target = whole(piece.item);
      if (target) for (const [part, sent] of this.#blocks(piece, target, matrix)) part.copy_(sent);
    }
  }

  /** What a shard has of a piece, and the matching columns of a message. The rest of those is padding. */
  #ownColumns({ from, length, offset }: Piece<unknown>, shard: Tensor, message: Tensor): [Tensor, Tensor] {
    const start = Math.min(from, shard.numel());
    const count = Math.min(length, shard.numel() - start);
    return [shard.narrow(0, start, count), message.narrow(-1, offset, count)];
  }

  /** A piece's full rows and its short one, each as a view of `whole` and a view of `matrix`. */
  #blocks(piece: Piece<Divided>, whole: Tensor, matrix: Tensor): [Tensor, Tensor][] {
    const { item, from, length, offset } = piece;
    const run = this.#run(item.numel);
    const rows = Math.floor(item.numel / run);
    const flat = whole.view([-1]);
    const full = flat.narrow(0, 0, rows * run).view([rows, run]);
    const blocks: [Tensor, Tensor][] = [
      [full.narrow(1, from, length), matrix.narrow(0, 0, rows).narrow(1, offset, length)],
    ];
    const rest = Math.min(length, item.numel - rows * run - from);
    if (rest > 0) {
      blocks.push([flat.narrow(0, rows * run + from, rest), matrix.select(0, rows).narrow(0, offset, rest)]);
    }
    return blocks;
  }
}
