// Network namespaces that stand for machines. Nothing outside can reach a server that listens inside one.
import { execFile, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { start } from './ranks';

const isRoot = process.getuid?.() === 0;

/** A namespace with a loopback interface. It lasts as long as the process that holds it. */
export class Machine {
  private constructor(private readonly holder: ChildProcess) {}

  /** Makes one. Without root, those that are to be linked must be made `beside` the first. */
  static async create(beside?: Machine): Promise<Machine> {
    const user = isRoot || beside ? [] : ['--user', '--map-root-user'];
    const command = [
      'unshare',
      ...user,
      '--net',
      'sh',
      '-c',
      'ip link set lo up && echo up && exec sleep infinity',
    ];
    const { child, ending } = start(beside?.command(command) ?? command);
    const failure = await Promise.race([once(child.stdout!, 'data').then(() => undefined), ending]);
    if (failure) throw new Error(`Could not make a network namespace: ${failure.stderr}`);
    return new Machine(child);
  }

  /** Ends the process that holds the namespace. */
  async close(): Promise<void> {
    if (this.holder.kill('SIGKILL')) await once(this.holder, 'exit');
  }

  /** The command line that runs `command` inside. */
  command(command: readonly string[]): string[] {
    const user = isRoot ? [] : ['--user', '--preserve-credentials'];
    return ['nsenter', '--target', String(this.holder.pid), ...user, '--net', ...command];
  }

  /** Runs a short command inside, and gives its output. */
  async run(command: readonly string[], variables: Record<string, string> = {}): Promise<string> {
    const [program, ...args] = this.command(command);
    return (await promisify(execFile)(program, args, { env: { ...process.env, ...variables } })).stdout;
  }

  /** Joins this machine and `other` by a cable, and gives each end its address. */
  async link(address: string, other: Machine, otherAddress: string): Promise<void> {
    await this.run(`ip link add name eth0 type veth peer name eth0 netns ${other.holder.pid}`.split(' '));
    for (const [machine, own] of [[this, address] as const, [other, otherAddress] as const]) {
      await machine.run(['ip', 'address', 'add', `${own}/24`, 'dev', 'eth0']);
      await machine.run(['ip', 'link', 'set', 'eth0', 'up']);
    }
  }
}

/** Gives a function like `Machine.create`, whose machines are closed after each test. */
export function useMachines(): (beside?: Machine) => Promise<Machine> {
  const machines: Machine[] = [];
  afterEach(() => Promise.all(machines.splice(0).map((machine) => machine.close())));
  return async (beside) => {
    const machine = await Machine.create(beside);
    machines.push(machine);
    return machine;
  };
}
