// A file that both defines a model and starts a job with it.
import { Trainer } from 'fulmen';
import { BoringModel } from 'fulmen/testing';

export class Eager extends BoringModel {
  static source = __filename;
}

const job = new Trainer({ accelerator: 'cpu', defaultRootDir: process.env.ROOT }).start(new Eager(), {
  maxRestarts: 3,
});
job.on('restart', () => console.log('restarted'));
