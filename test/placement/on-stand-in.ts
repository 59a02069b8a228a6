// Runs the checks of placement on the stand-in device, and prints the failure of each, or null. libtorch never
// forgets a device, and takes this one for the machine's accelerator, so it gets a process of its own.
import { Accelerator, type Device } from 'fulmen';
import type { Bench } from '../gpu/fixtures/placement';
import { checks } from './checks';

const [addon, folder] = process.argv.slice(3);
process.dlopen({ exports: {} }, addon);

// The index that is not the current one comes first, so that a tensor put on the bare device type is noticed.
const [device, other] = ['privateuseone:1', 'privateuseone:0'] as string[] as Device[];

class StandIn extends Accelerator {
  readonly name = 'stand-in';

  getParallelDevices(indices: readonly number[]): Device[] {
    return indices.map((index) => [device, other][index]);
  }
}

const bench: Bench = { device, other, folder, on: (devices) => ({ accelerator: new StandIn(), devices }) };

async function main(): Promise<void> {
  const failures: Record<string, unknown> = {};
  for (const [name, check] of Object.entries(checks)) {
    try {
      await check(bench);
      failures[name] = null;
    } catch (error) {
      failures[name] = (error as Error).stack;
    }
  }
  console.log(JSON.stringify(failures));
}

void main();
