// The program of a rank that `ddp_spawn` starts. It rebuilds the caller's run from its standard input, and joins it.
import { Trainer } from '../..';
import { attachDataModule } from '../../core/data-module';
import { exitWithError } from '../../strategies/processes/children';
import { unpack, type RunEnvelope } from './envelope';

/** Starts with the model and the data module that the caller's Trainer has. */
class RankTrainer extends Trainer {
  constructor({ model, datamodule, trainerOptions }: RunEnvelope) {
    super(trainerOptions);
    this.context.history.begin('fit', model, datamodule);
    if (datamodule) attachDataModule(datamodule, this);
  }
}

// It exits whatever the user's code has left open.
unpack()
  .then(async (run) => new RankTrainer(run)[run.fn](run.model, ...(run.args as [])))
  .then(() => process.exit(0), exitWithError);
