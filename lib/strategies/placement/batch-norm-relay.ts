// Synchronised batch norm that survives a rank skipping its batch. Every exchange has the same size and says
// which layer it is for, so a rank with nothing to compute can answer whatever the others ask.
import { MisconfigurationError } from '../../common/errors';
import type { ProcessGroup, World } from '../../distributed';
import { BatchNorm, SyncBatchNorm, type Module } from '../../nn';
import { shareStatistics } from '../../nn/shared-statistics';
import {
  autograd,
  cat,
  scope,
  tensor,
  zeros,
  type Device,
  type RemovableHandle,
  type Tensor,
} from '../../tensor';

/** An exchange starts with the number of ranks that ask, and the sum of their topics. */
const HEADER = 2;

/** Carries the statistics of a module's batch-norm layers between the ranks. */
export class BatchNormRelay {
  readonly #width: number;
  readonly #device: Device;

  private constructor(
    private readonly group: ProcessGroup,
    private readonly layers: readonly BatchNorm[],
  ) {
    this.#width = HEADER + 2 * Math.max(...layers.map(({ numFeatures }) => numFeatures)) + 1;
    this.#device = group.settings.backend === 'nccl' ? 'cuda' : 'cpu';
    layers.forEach((layer, index) => {
      shareStatistics(layer, (values, isBackward) => this.#ask(2 * index + Number(isBackward), values));
    });
  }

  /** The relay for the `SyncBatchNorm` layers of `module`, or with `all` for every batch norm, if it has any. */
  static async open(world: World, module: Module, all: boolean): Promise<BatchNormRelay | undefined> {
    const layers = module
      .modules()
      .filter((layer) => layer instanceof BatchNorm)
      .filter((layer) => (layer instanceof SyncBatchNorm ? layer.processGroup === null : all));
    // A group of its own, because gradient buckets leave between these exchanges on some ranks and not on others.
    return layers.length > 0 ? new BatchNormRelay(await world.subgroup(), layers) : undefined;
  }

  /** Answers the other ranks until none has anything more to ask. All call it after each pass, forward or back. */
  serve(): void {
    for (let askers = 1; askers > 0;) {
      scope(() => {
        const total = zeros([this.#width], { dtype: 'float64', device: this.#device });
        const topic = this.#exchange(total);
        askers = topic.askers;
        const layer = this.layers[topic.mean / 2] as BatchNorm | undefined;
        layer?.trackMoments(total.narrow(0, HEADER, 2 * layer.numFeatures + 1));
      });
    }
  }

  /** Serves as the backward pass from `loss` ends, before the Reducer waits for ranks that are still serving. */
  serveAfterBackward(loss: Tensor): RemovableHandle {
    return loss.registerHook(() => autograd.queueCallback(() => this.serve()));
  }

  /** Leaves each layer to its own batch again. */
  close(): void {
    for (const layer of this.layers) shareStatistics(layer, undefined);
    this.group.abort();
  }

  /** An even topic is a layer's forward pass, and the next odd one its backward pass. */
  #ask(topic: number, values: Tensor): Tensor {
    const place = { dtype: 'float64', device: this.#device } as const;
    const padding = zeros([this.#width - HEADER - values.numel()], place);
    const total = cat([tensor([1, topic], place), values.to(this.#device), padding]);
    if (this.#exchange(total).mean === topic)
      return total.narrow(0, HEADER, values.numel()).to(values.device);
    throw new MisconfigurationError(
      'syncBatchnorm: the ranks ran different batch-norm layers. All that do not skip a batch must run the same ones, in the same order.',
    );
  }

  /** Sums `message` in place. With no askers, the mean of their topics is NaN. */
  #exchange(message: Tensor): { askers: number; mean: number } {
    this.group.allReduce(message).wait();
    const [askers, sum] = message.narrow(0, 0, HEADER).tolist<number[]>();
    return { askers, mean: sum / askers };
  }
}
