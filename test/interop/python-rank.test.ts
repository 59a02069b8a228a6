import path from 'node:path';
import { useMachines } from '../support/namespaces';
import { python, referenceFolder } from '../support/python';
import { nodeCommand, reportsOf, runRanks } from '../support/ranks';

const createMachine = useMachines();

test.each(['Node', 'Python'])(
  'a Node rank and a Python rank all-reduce, with %s as rank 0',
  async (first) => {
    // PyTorch's store listens on every interface, and its Gloo on whatever the host's name resolves to.
    const machine = await createMachine();
    const ranks = [
      nodeCommand(path.join(__dirname, '..', 'distributed', 'fixtures', 'mixed-rank.ts')),
      ['env', 'GLOO_SOCKET_IFNAME=lo', python(), path.join(referenceFolder, 'python_rank.py')],
    ].map((command) => machine.command(command));
    const reports = reportsOf(...(await runRanks(first === 'Node' ? ranks : ranks.toReversed())));
    const expected = { total: [4.5, 7.5], largest: 1 };
    expect(reports).toEqual([expected, expected]);
  },
);
