// The program of a rank that a Fabric spawns. It rebuilds the caller's launch from its standard input, and joins it.
import '..';
import { exitWithError } from '../strategies/processes/children';
import { unpackEnvelope } from '../strategies/processes/envelope';
import { Fabric } from './fabric';
import type { LaunchEnvelope } from './spawn';

function repeat({ subclass, fields, options, main, args }: LaunchEnvelope): unknown {
  const fabric = Object.assign(Reflect.construct(Fabric, [options], subclass as typeof Fabric), fields);
  return main === 'run' ? fabric.run(...(args as [])) : fabric.launch(main as () => unknown, ...(args as []));
}

// It exits whatever the user's code has left open.
unpackEnvelope<LaunchEnvelope>()
  .then(repeat)
  .then(() => process.exit(0), exitWithError);
