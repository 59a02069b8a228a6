// The program of a rank that `ddp_spawn` starts. It rebuilds the caller's run from its standard input, and joins it.
import { writeSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { Trainer } from '..';
import { attachDataModule } from '../core/data-module';
import { deserialize } from '../serialization';
import { isOrphan, REPORT_DESCRIPTOR } from '../strategies/processes/children';
import { accountOfError } from '../strategies/processes/rank-group';
import type { Assignment } from '../strategies/processes/launchers';
import { setDefaultDtype, setRngState } from '../tensor';

/** Starts with the model and the data module that the caller's Trainer has. */
class RankTrainer extends Trainer {
  constructor({ model, datamodule, trainerOptions }: Assignment) {
    super(trainerOptions);
    this.context.history.begin('fit', model, datamodule);
    if (datamodule) attachDataModule(datamodule, this);
  }
}

async function main(): Promise<void> {
  // On the CPU first, or every rank would fill the caller's GPU.
  const assignment = await deserialize<Assignment>(await buffer(process.stdin), { mapLocation: 'cpu' });
  const { fn, model, args, defaultDtype, rngState } = assignment;
  setDefaultDtype(defaultDtype);
  const trainer = new RankTrainer(assignment);
  setRngState(rngState);
  await trainer[fn](model, ...(args as []));
}

/** The caller shows the error, unless it is gone. */
function report(error: unknown): void {
  try {
    if (isOrphan()) console.error(error);
    else writeSync(REPORT_DESCRIPTOR, accountOfError(error));
  } finally {
    process.exit(1);
  }
}

// It exits whatever the user's code has left open.
main().then(() => process.exit(0), report);
