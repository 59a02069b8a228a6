// A service whose job of two ranks hangs in its second step. It prints the job's process id after the first.
import { Trainer } from 'fulmen';
import { samples } from '../../strategies/fixtures/models';
import { Fragile } from './fixtures';

const trainer = new Trainer({ accelerator: 'cpu', devices: 2, defaultRootDir: process.argv[3] });
const job = trainer.start(new Fragile({ fault: { kind: 'hang', step: 1 } }), samples(8, 2));
job.once('progress', () => console.log(job.pid));
