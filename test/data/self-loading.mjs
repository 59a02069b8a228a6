// A script that a worker cannot import without starting workers of its own.
import { DataLoader } from 'fulmen';

export class Rows {
  static source = import.meta.url;
  length = 1;

  get() {
    return 0;
  }
}

for await (const batch of new DataLoader(new Rows(), { numWorkers: 1 })) console.log(batch);
