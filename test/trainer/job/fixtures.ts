// Models that go wrong in a job, or that a job completes.
import { existsSync, writeFileSync } from 'node:fs';
import { LightningModule, nn, optim, torch, type StepOutput, type Tensor } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { Net, type Batch, type NetOptions } from '../../strategies/fixtures/models';

export interface Fault {
  kind: 'throw' | 'kill' | 'heap' | 'hang';
  step: number;
  /** Default: 0. */
  rank?: number;
  /** With this, it happens only while the file does not exist, and makes it. */
  once?: string;
}

/** It goes wrong on one rank, as training reaches a step. */
export class Fragile extends Net {
  static override source = __filename;
  declare hparams: NetOptions & { fault?: Fault };

  constructor(hparams: Fragile['hparams']) {
    super(hparams);
  }

  override trainingStep(batch: Batch): StepOutput {
    const { fault } = this.hparams;
    if (
      fault?.step === this.globalStep &&
      this.globalRank === (fault.rank ?? 0) &&
      !existsSync(fault.once ?? '')
    ) {
      if (fault.once) writeFileSync(fault.once, '');
      if (fault.kind === 'throw') throw new RangeError('the loss is cursed');
      if (fault.kind === 'kill') process.kill(process.pid, 'SIGKILL');
      for (const hoard = []; ;) if (fault.kind === 'heap') hoard.push(new Array(1e6).fill(0.5));
    }
    return super.trainingStep(batch);
  }
}

/** It makes its layer in the hook that it is told. */
export class Late extends LightningModule<{ hook: 'configureModel' | 'setup' }> {
  static source = __filename;
  layer: nn.Linear | undefined;

  override setup(): void {
    if (this.hparams.hook === 'setup') this.layer ??= new nn.Linear(4, 1);
  }

  override configureModel(): void {
    if (this.hparams.hook === 'configureModel') this.layer ??= new nn.Linear(4, 1);
  }

  /** As a library might that takes any channel for a process manager's. */
  override onFitEnd(): void {
    for (const message of [null, 'ready', { type: 'error' }]) process.send?.(message);
  }

  override trainingStep([x]: Batch): Tensor {
    return this.layer!.forward(x).square().mean();
  }

  override configureOptimizers(): optim.Optimizer {
    return new optim.SGD(this.parameters(), { lr: 0.1 });
  }
}

/** It prints what its process was given. */
export class Talker extends Net {
  static override source = __filename;

  override onFitStart(): void {
    const { GREETING, PATH } = process.env;
    console.log(JSON.stringify({ GREETING, PATH, threads: torch.getNumThreads() }));
    process.stderr.write('with no end of line');
  }
}

/** It makes its layer in `setup`, and has no other hook. */
export class SetUpLate extends BoringModel {
  static source = __filename;
  extra: nn.Linear | undefined;

  override setup(): void {
    this.extra = new nn.Linear(4, 1);
  }
}
